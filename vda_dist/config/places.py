"""The keys that say where a run's inputs are. Inputs are the same by their content, so these may change."""

import os
from collections.abc import Mapping
from typing import Any

from vda_dist.config.nesting import assign, flatten
from vda_dist.core.storage import Location

# A run's or a search's fingerprints must cover what each of these names.
INPUT_KEYS = (
    "source",
    "target",
    "target_labels",
    "init",
    "validation",
    "lists.source",
    "lists.target",
    "lists.target_labels",
    "backbone.weights",
    "flow.weights",
    "masks.detector",
)
_PLACE_KEYS = (*INPUT_KEYS, "test", "lists.test", "cache")


def placeless(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted settings in which every input's path is the same word. A search's keys end with ` of METHOD`."""

    def hidden(value: object) -> object:
        if isinstance(value, list):
            return [hidden(each) for each in value]
        return "a path" if isinstance(value, str) and (os.path.isabs(value) or "://" in value) else value

    return {key: hidden(value) if key.split(" ")[0] in INPUT_KEYS else value for key, value in settings.items()}


def moved_with(values: dict[str, Any], folder: Location, even_if_copied: bool = False) -> dict[str, Any]:
    """Change the stored config `values` of a run that is now in `folder`, to follow the inputs that moved with it.

    A path changes if it is gone, and if there is one that lies the same way from the run as it did.
    """
    flat = flatten(values)
    if folder.scheme or not isinstance(before := flat.get("output"), str) or not os.path.isabs(before):
        return values

    def followed(path: object) -> object:
        if isinstance(path, list):
            return [followed(each) for each in path]
        if not isinstance(path, str) or not os.path.isabs(path) or (os.path.exists(path) and not even_if_copied):
            return path
        now = os.path.normpath(os.path.join(folder.path, os.path.relpath(path, before)))
        return now if os.path.exists(now) else path

    for key in flat.keys() & _PLACE_KEYS if before != folder.path else ():
        assign(values, key, followed(flat[key]))
    return values | {"output": folder.path}
