"""The lines of a run's `metrics.jsonl`."""

import json
import zlib
from dataclasses import dataclass
from functools import cached_property

from vda_dist.core.checksums import read_parsed
from vda_dist.core.storage import Location

LOSS = "loss/"  # The prefix of the names of losses
VALIDATION = "validation/"  # The prefix of the names of measures on held-out videos
_CHECKSUM = "checksum"  # It covers all the lines. It is stored in the first, which a file that is cut short still has.


@dataclass(frozen=True)
class MetricsLine:
    """The losses and speed of the steps up to `step`, or the measures of the held-out videos at that step."""

    step: int
    stage: str
    time: float
    values: dict[str, float]

    @cached_property
    def text(self) -> str:
        return json.dumps({"step": self.step, "stage": self.stage, "time": self.time, **self.values}) + "\n"


def read_metrics(file: Location, remedy: str = "Copy it again, or delete it and lose its curves.") -> list[MetricsLine]:
    return read_parsed(file, _parse, remedy) if file.is_file() else []


def write_metrics(file: Location, lines: list[MetricsLine]) -> None:
    if not lines:
        file.delete()
        return
    first = json.loads(lines[0].text) | {_CHECKSUM: _checksum(lines)}
    file.write("".join([json.dumps(first), "\n", *(line.text for line in lines[1:])]).encode())


def _parse(content: bytes) -> list[MetricsLine]:
    stored = [json.loads(text) for text in content.splitlines()]
    # Damage may have hit the checksum's own name, so it is also known by its place and its size.
    last_name, last_value = list(stored[0].items())[-1]
    has_checksum = last_name == _CHECKSUM or (isinstance(last_value, int) and last_value >> 32)
    checksum = stored[0].pop(last_name) if has_checksum else None
    lines = [MetricsLine(line.pop("step"), line.pop("stage"), line.pop("time"), line) for line in stored]
    if checksum not in (None, _checksum(lines)):
        raise ValueError("The checksum differs.")
    return lines


def _checksum(lines: list[MetricsLine]) -> int:
    """Return the CRC of the lines with bit 32 set, which makes it larger than any count that is logged."""
    return 1 << 32 | zlib.crc32("".join(line.text for line in lines).encode())
