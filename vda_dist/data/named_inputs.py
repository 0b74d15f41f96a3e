"""The paths that `source`, `target` and `target_labels` name, each with what the `lists` keys choose of it."""

from dataclasses import dataclass
from itertools import cycle

from vda_dist.config.schema import IMPLIED_BACKGROUND, NO_LIST, WHOLE_PATH, Config, each_of
from vda_dist.core.errors import UserError
from vda_dist.data.domains import numbered
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.listing import Selection
from vda_dist.data.sources.tables import loosely


@dataclass(frozen=True)
class NamedInput:
    """One path of a key. `role` tells it from the key's others, as in "target_2"."""

    role: str
    path: str
    selection: Selection
    per_class: int | None = None  # How many videos of each class are drawn from it, if not all are taken


def class_map_of(config: Config) -> ClassMap | None:
    """Return the map of the key `classes`. One class, or several beside a new `background`, stand against the rest."""
    class_map = ClassMap.of(config.classes)
    if not class_map:
        return None
    background = config.background or (IMPLIED_BACKGROUND if len(class_map.classes) == 1 else None)
    if not background or loosely(background) in map(loosely, class_map.classes):
        return class_map
    return class_map.against(background)


def named_inputs(kind: str, config: Config) -> list[NamedInput]:
    """Return the inputs of the key `kind`. One list serves them all, or each has one."""
    lists = config.lists
    paths = each_of(getattr(config, kind))
    video_lists = each_of(getattr(lists, kind)) or (NO_LIST,)
    if len(video_lists) not in (1, len(paths)):
        raise UserError(
            f"lists.{kind} has {len(video_lists)} lists, and {kind} has {len(paths)} paths. Give a list for each."
        )
    class_map = class_map_of(config)
    needed_map = None if kind == "target" else class_map  # A target's labels are read only for `select_target`.
    selecting_map = class_map if lists.select_target else needed_map
    split = getattr(lists, f"{kind}_split")
    per_class = lists.labels_per_class if kind == "target_labels" else None

    inputs = []
    for role, path, video_list in zip(numbered(kind, len(paths)), paths, cycle(video_lists)):
        if video_list == WHOLE_PATH:
            inputs.append(NamedInput(role, path, Selection(classes=needed_map)))
        else:
            selection = Selection(None if video_list == NO_LIST else video_list, split, selecting_map)
            inputs.append(NamedInput(role, path, selection, per_class))
    return inputs
