"""The record of a video that was left out, which readers produce and scores report."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Skipped:
    """A video, or a part of one, that could not be used, and the reason."""

    path: str
    reason: str
