"""Finding the videos in a folder: video files or else WebDataset shards, and folders of frames.

Shards are read only if their folder has no video files, or if a list names their videos. Links are followed, unless
they lead in a circle. Hidden files, those of a system or a NAS, and this project's outputs are left out silently. Other
files that are left out, such as stills, backups and other programs' caches, are reported.
"""

import os
import sys
from dataclasses import replace
from functools import partial

from vda_dist.core.parallel import thread_map
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.data.sources.frame_folders import every_frame_folder, frame_folders
from vda_dist.data.sources.generated_files import without_generated_files
from vda_dist.data.sources.tables import clean_name
from vda_dist.data.sources.tar_files import scan_shard
from vda_dist.video.entries import VIDEO_SUFFIXES, Entry, suffix
from vda_dist.video.probing import ruled_out_by_name, why_no_video
from vda_dist.video.reading.frame_order import PICTURE_SUFFIXES

# Lists, boxes, subtitles and exports often lie beside their videos, so they are left out without a word.
_UNREPORTED_SUFFIXES = (".csv", ".jsonl", ".vtt", ".onnx")


def scan(root: Location, for_a_list: bool = False) -> tuple[list[Entry], list[Skipped]]:
    """Return the videos below `root`, labelled by their first folder, and the files that were left out.

    With `for_a_list`, every folder of pictures counts, as the list says which of them are videos.
    """
    skipped: list[Skipped] = []
    videos = {}
    pictures = {}
    others = {}
    for path, stamp in without_generated_files(root, root.walk(), skipped).items():
        printable = path if path.isascii() else os.fsencode(path).decode(errors="replace")
        ending = suffix(path)
        if printable != path:
            skipped.append(Skipped(printable, "its name is not UTF-8; rename it"))
        elif stamp is None:
            skipped.append(Skipped(path, "it is a broken link, or not a regular file"))
        elif ending in VIDEO_SUFFIXES:
            videos[path] = stamp
        elif ending in PICTURE_SUFFIXES:
            pictures[path] = stamp
        elif ending not in _UNREPORTED_SUFFIXES:
            others[path] = stamp

    reasons = {path: ruled_out_by_name(path) for path in others}
    unknown = [path for path, reason in reasons.items() if not reason]
    reasons.update(zip(unknown, thread_map(partial(why_no_video, root), unknown), strict=True))
    videos |= {path: others[path] for path in unknown if not reasons[path]}
    entries = [Entry(path, videos[path], _folder_label(path)) for path in sorted(videos)]
    shards = [] if videos else [path for path in others if suffix(path) == ".tar"]
    for path in shards:
        entries += scan_shard(root, path, skipped)
        del reasons[path]
    frames = every_frame_folder(pictures) if for_a_list else frame_folders(root, pictures, entries, skipped)
    entries += [replace(entry, label=_folder_label(entry.path)) for entry in frames]
    skipped += [Skipped(path, reason) for path, reason in reasons.items() if reason]
    return entries, sorted(skipped, key=lambda skip: skip.path)


def _folder_label(path: str) -> str | None:
    folder, slash, _ = path.partition("/")
    return sys.intern(clean_name(folder)) if slash else None  # All videos of a class share one string.
