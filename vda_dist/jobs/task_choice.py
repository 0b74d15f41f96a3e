"""Deciding `task=auto`: whether a model classifies clips, or finds rare events against a background."""

from collections import Counter
from collections.abc import Collection

from vda_dist.config.schema import IMPLIED_BACKGROUND, Config
from vda_dist.core.errors import UserError
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.inputs import DataInput
from vda_dist.data.named_inputs import class_map_of
from vda_dist.data.timed_events import lacks_background
from vda_dist.runs.start import InitialRun

_MIN_BACKGROUND_SHARE = 2 / 3  # A source with this much background is one of rare events.


def task_settings(config: Config, sources: Collection[DataInput], start: InitialRun | None) -> dict[str, object]:
    """Return the job's values for the keys `task` and `background`."""
    class_map = class_map_of(config)
    rest = class_map.rest if class_map else None
    background = config.background or rest
    is_timed = any(lacks_background(source, background) for source in sources)
    classes = {name for source in sources for name in source.content.classes}
    if not background and is_timed and config.task != "clips" and (len(classes) == 1 or config.finds_events):
        background = IMPLIED_BACKGROUND
    if config.finds_events and not background:
        raise UserError(
            "task=events needs a background for the events to stand out from. Name that class with background=NAME, "
            "or give the source as uncut recordings with a list of timed events."
        )

    task: str
    if config.task != "auto":
        task = config.task
    elif start and not sources:
        task = start.config.task
    elif not background:
        task = "clips"
    elif is_timed:
        task = "events"
    elif start and start.config.background == background:  # Under another task, the model would forget its source.
        task = start.config.task
    else:
        task = "events" if rest or not sources or _is_mostly(background, sources) else "clips"
    return {"task": task, "background": background}


def _is_mostly(background: str, sources: Collection[DataInput]) -> bool:
    counts = Counter[str | None]()
    for source in sources:
        if isinstance(source.content, Dataset):
            counts.update(source.content.column("label"))
        else:
            counts.update(entry.label for entry in source.content.entries)
    return counts[background] >= _MIN_BACKGROUND_SHARE * counts.total()
