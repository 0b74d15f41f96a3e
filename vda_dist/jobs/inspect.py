"""`vda inspect`: a summary of a dataset, and its contact sheet."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from vda_dist.config.schema import Packing, default_cache
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.core.parallel import thread_map
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.data.cache.claims import Claim
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Selection
from vda_dist.jobs.cache import using_the_cache
from vda_dist.video.entries import suffix


@dataclass(frozen=True)
class Spread:
    min: float
    median: float
    max: float


@dataclass(frozen=True)
class DatasetSummary:
    """What a dataset holds. `frames` and `seconds` are those of one video."""

    videos: int
    classes: list[str]
    class_counts: dict[str, int]
    unlabelled: int
    frames: Spread
    seconds: Spread
    bytes: int
    packing: Packing
    copied: int  # The videos that have their originals' packets
    skipped: list[Skipped]
    contact_sheet: str | None = None


def inspect_videos(
    text: str, selection: Selection, sheet: str | None, always: bool, listen: Listener
) -> DatasetSummary:
    """Summarise the videos at the path `text`, after packing them into the cache if they are not packed.

    A contact sheet is written to the file `sheet`. Without one, it goes into the cache if `always` is set.
    """
    videos = DataInput.find("DATASET", text, Packing(), selection)
    cache = Location.parse(default_cache())
    file = Location.parse(sheet) if sheet else None
    if file and (file.is_file() or file.is_folder() or suffix(file.name) not in (".jpg", ".jpeg")):
        raise UserError(f"--sheet: {file} exists, or does not end with .jpg. Choose another name.")
    with using_the_cache(None, listen):
        dataset = videos.ready(cache) or videos.open(cache, thread_map, listen)
    if not file and not always:
        return summarise(dataset)
    from vda_dist.jobs.contact_sheet import contact_sheet  # It loads torch.

    file = file or Claim.of(cache, videos.location).folder / f"{dataset.fingerprint}.jpg"
    file.write(contact_sheet(dataset))
    return replace(summarise(dataset), contact_sheet=str(file))


def summarise(dataset: Dataset) -> DatasetSummary:
    table = dataset.table("label", "frames", "fps", "size", "copied")
    counts = Counter(table["label"].to_pylist())
    frames = table["frames"].to_numpy()
    seconds = frames / table["fps"].to_numpy()
    return DatasetSummary(
        videos=dataset.videos,
        classes=dataset.classes,
        class_counts={name: counts[name] for name in dataset.classes},
        unlabelled=counts[None],
        frames=Spread(int(frames.min()), int(np.median(frames)), int(frames.max())),
        seconds=Spread(float(seconds.min()), float(np.median(seconds)), float(seconds.max())),
        bytes=int(table["size"].to_numpy().sum()),
        packing=dataset.packing,
        copied=table["copied"].to_pylist().count(True),
        skipped=dataset.skipped,
    )
