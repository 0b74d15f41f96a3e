"""The keys that say where a run's inputs are. Inputs are compared by their content, so these keys may change."""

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
    """Return dotted settings with one placeholder for every input's path. A search's keys end with ` of METHOD`."""
    return {key: _without_paths(value) if key.split(" ")[0] in INPUT_KEYS else value for key, value in settings.items()}


def moved_with(values: dict[str, Any], folder: Location, even_if_copied: bool = False) -> dict[str, Any]:
    """Change the stored config `values` of a run that is now in `folder`, to follow the inputs that moved with it.

    A path changes if it no longer exists, and if one exists that lies the same way from the run as it did. With
    `even_if_copied`, a path that still exists changes too.
    """
    flat = flatten(values)
    old_folder = flat.get("output")
    if folder.scheme or not isinstance(old_folder, str) or not os.path.isabs(old_folder):
        return values

    def new_place(path: object) -> object:
        if isinstance(path, list):
            return [new_place(item) for item in path]
        if not isinstance(path, str) or not os.path.isabs(path) or (os.path.exists(path) and not even_if_copied):
            return path
        moved = os.path.normpath(os.path.join(folder.path, os.path.relpath(path, old_folder)))
        return moved if os.path.exists(moved) else path

    if old_folder != folder.path:
        for key in flat.keys() & _PLACE_KEYS:
            assign(values, key, new_place(flat[key]))
    return values | {"output": folder.path}


def _without_paths(value: object) -> object:
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    is_path = isinstance(value, str) and (os.path.isabs(value) or "://" in value)
    return "a path" if is_path else value
