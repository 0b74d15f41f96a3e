"""A row of a list of videos, before its video is looked for."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.video.entries import Span


@dataclass(frozen=True, slots=True)
class Row:
    """One video or segment of a list.

    A `path` with no video's ending is a name to look for. If there is no such video, `uncut_path` is looked for, and
    only then does `span` apply. `names` are what the list's other columns call the row's class.
    """

    path: str
    label: str | None
    group: str | None
    span: Span | None = None
    uncut_path: str | None = None
    folder: str | None = None  # The folder that `path` starts from, if the list names one
    line: int = field(default=0, compare=False)
    names: tuple[str, ...] = field(default=(), compare=False)


def without_repeats(rows: Iterable[Row], file: Location) -> list[Row]:
    """Return the rows without repeats. A video or segment that is listed in two different ways is refused."""
    kept: dict[tuple[str | None, str, Span | None], Row] = {}
    for row in rows:
        earlier = kept.setdefault((row.folder, row.path, row.span), row)
        if earlier == row:
            continue
        lines = f"on lines {earlier.line} and {row.line}" if earlier.line != row.line else f"in row {row.line}"
        if earlier.label and row.label and earlier.label != row.label:
            raise UserError(
                f"{file} lists {row.path} {lines}, as '{earlier.label}' and as '{row.label}'. "
                "Keep one, or leave one out of the classes."
            )
        raise UserError(f"{file} lists {row.path} {lines}, differently. Keep one.")
    return list(kept.values())
