"""Finding the videos in a WebDataset shard."""

import json
import os
import tarfile

from vda_dist.core.errors import UserError
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.data.sources.tables import clean_name
from vda_dist.video.entries import VIDEO_SUFFIXES, Entry, Member, suffix

_MAX_LABEL_BYTES = 1 << 20
_END_OF_TAR = 2 * tarfile.BLOCKSIZE  # A whole tar file ends with this many zero bytes.
_MAX_PADDING = 2 * tarfile.RECORDSIZE


def scan_shard(root: Location, archive: str, skipped: list[Skipped]) -> list[Entry]:
    """Return the videos of a shard, without extracting any. A shard that is damaged is added to `skipped`.

    A sample's label is its `cls` member, or else the `label` of its `json` member.
    """
    videos: dict[str, tarfile.TarInfo] = {}
    labels: dict[tuple[str, str], str | None] = {}
    try:
        with (root / archive).open() as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                folder, name = os.path.split(member.name.encode(errors="replace").decode())
                key = f"{folder}/{name.partition('.')[0]}".lstrip("/")
                ending = suffix(name)
                if not member.isfile() or name.startswith("."):
                    continue
                if ending in VIDEO_SUFFIXES:
                    if videos.setdefault(key, member) is not member:
                        raise UserError(f"{root / archive} has two videos with the key '{key}'. Keep one a sample.")
                elif ending in (".cls", ".json") and member.size < _MAX_LABEL_BYTES:
                    labels[key, ending] = _label(file.read_at(member.size, member.offset_data), ending)
            has_its_end = file.read_at(_END_OF_TAR, min(tar.offset, file.size())) == bytes(_END_OF_TAR)
            if not has_its_end or file.size() > tar.offset + _MAX_PADDING:
                skipped.append(Skipped(archive, f"it is damaged or cut short after {len(videos)} videos"))
    except tarfile.TarError as error:
        skipped.append(Skipped(archive, f"it is damaged, or not an uncompressed tar file ({error})"))
        return []
    if not videos:
        skipped.append(Skipped(archive, "it holds no video"))
    stamp = str((root / archive).stamp())
    return [
        Entry(
            f"{archive}/{key}{suffix(video.name)}",
            stamp,
            labels.get((key, ".cls")) or labels.get((key, ".json")),
            member=Member(archive, video.offset_data, video.size),
        )
        for key, video in videos.items()
    ]


def _label(content: bytes, ending: str) -> str | None:
    """Return the label in a sample's `cls` or `json` member, or None if it has none that can be read."""
    try:
        value = content.decode() if ending == ".cls" else json.loads(content)
    except ValueError:  # Where a label is needed, the video is then named for having none.
        return None
    if isinstance(value, dict):
        value = value.get("label")
    if not isinstance(value, str | int):
        return None
    return clean_name(str(value)) or None
