"""The rows of a list that a user is to answer, and saving each answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vda_dist.core.errors import UserError, suggest
from vda_dist.core.hashing import digest
from vda_dist.data.labelled import NONE_OF_THESE
from vda_dist.data.sources.video_lists import FOLDER_COLUMN
from vda_dist.inference.labelling.catalogue import Catalogue
from vda_dist.inference.labelling.label_file import LabelFile
from vda_dist.inference.labelling.overlaps import overlap
from vda_dist.inference.labelling.sheet import Sheet, SheetRow, can_be_listed
from vda_dist.video.entries import Entry, Span, UnreadableVideo
from vda_dist.video.originals import Original

_MIN_EVENT_SECONDS = 0.1


@dataclass(frozen=True)
class Item:
    """A video or window to label. `label` is empty until it is answered, and stays so if it is `skipped`."""

    id: str  # It is the same in every process, and does not change when the row is moved.
    path: str
    span: Span | None
    label: str
    skipped: bool
    guess: str  # The model's best class, or an alarm's. It is empty in a row that the user has added.


class AnsweredElsewhere(UserError):
    """The list holds an answer that the caller has not seen."""


class LabellingTask:
    """The rows of `file` that are among the `catalogue`'s videos. It keeps no answers, and threads may share it.

    `wrong_label` is the answer for a false alarm: the model's `background` class, or else "none of these".
    """

    def __init__(
        self, file: LabelFile, catalogue: Catalogue, classes: Sequence[str], background: str | None = None
    ) -> None:
        self.file = file
        self.catalogue = catalogue
        self.classes = [name for name in classes if name != NONE_OF_THESE]
        self.wrong_label = background or NONE_OF_THESE

    def items(self) -> list[Item]:
        """Return the items as the file has them now, in its order."""
        items: dict[str, Item] = {}
        for item, _, _ in self.listed(self.file.read()):
            if item.label or item.id not in items:  # A row may have been copied in a spreadsheet.
                items[item.id] = item
        return list(items.values())

    def answer(self, item: Item, label: str, skipped: bool = False) -> None:
        """Save a class or "none of these". An empty `label` takes an answer back, or with `skipped` marks the row.

        An answer that was given elsewhere since `item` was read is kept, and `AnsweredElsewhere` is raised.
        """
        if label:
            self._check_label(label)
        with self.file.editing() as sheet:
            for row in self._rows_to_change(sheet, item, label):
                sheet.set(row.line, {"label": label, "skipped": "yes" if skipped and not label else ""})

    def add(self, path: str, start: float, end: float, label: str) -> Item:
        """Add an event that the model has missed, and return its item. The times are seconds in the video `path`.

        An event that contradicts an answer is refused, as the model could not learn both.
        """
        self._check_label(label)
        path = self.catalogue.original(path).entry.path
        if not can_be_listed(path):
            raise UserError(f"A list cannot name {path!r}. Rename that video.")
        span = self._checked_span(path, start, end)
        with self.file.editing() as sheet:
            for item in (item for item, _, _ in self.listed(sheet) if item.path == path):
                if item.span == span:
                    raise UserError(f"That very stretch of {path} is listed already. Change its answer instead.")
                if item.label not in ("", label) and overlap(item.span, span):
                    times = f" from {item.span.start:g} to {item.span.end:g} seconds" if item.span else ""
                    raise UserError(
                        f"{path} is labelled '{item.label}'{times}. Change that answer, or give other times."
                    )
            self.name_folders(sheet)
            sheet.add_usual_columns()
            sheet.append({"path": path, "label": label, **sheet.times(span), FOLDER_COLUMN: str(self.catalogue.root)})
        return Item(self._id_of(path, span), path, span, label, skipped=False, guess="")

    def remove(self, item: Item) -> None:
        """Take a row that the user has added out of the list again."""
        with self.file.editing() as sheet:
            for row in self._rows_to_change(sheet, item, item.label):
                if row.guess:
                    raise UserError(f"That row of {item.path} comes from the model. Skip it instead of removing it.")
                sheet.remove(row.line)

    def _check_label(self, label: str) -> None:
        if label not in (NONE_OF_THESE, *self.classes):
            raise UserError(f"The model has no class '{label}'.{suggest(label, self.classes)}")

    def _checked_span(self, path: str, start: float, end: float) -> Span:
        """Return the span with the two decimals that the list keeps. One that is not inside the video is refused."""
        if not start + _MIN_EVENT_SECONDS <= end:
            raise UserError(f"An event must end at least {_MIN_EVENT_SECONDS} seconds after its start.")
        try:
            extent = self.catalogue.extent(path)
        except UnreadableVideo as error:
            raise UserError(f"{path} cannot be read: {error}.") from error
        if not (0 <= start < extent.end and extent.start < end < extent.end + _MIN_EVENT_SECONDS):
            raise UserError(
                f"{path} lasts from {extent.start:.1f} to {extent.end:.1f} seconds. Give times within that."
            )
        return Span(round(float(start), 2), round(float(end), 2))

    def _rows_to_change(self, sheet: Sheet, item: Item, label: str) -> list[SheetRow]:
        """Return an item's rows, unless they now have another answer than the item's own or the new `label`."""
        rows = [row for listed, row, _ in self.listed(sheet) if listed.id == item.id]
        if not rows:
            raise UserError(f"{item.path} is no longer listed in {self.file.location}.")
        latest = next((row.label for row in reversed(rows) if row.label), "")
        if latest not in ("", item.label, label):
            raise AnsweredElsewhere(f"{item.path} has been labelled '{latest}' meanwhile. That answer is kept.")
        return rows

    def _id_of(self, path: str, span: Span | None) -> str:
        return digest(str(self.file.location), str(self.catalogue.root), path, span and (span.start, span.end))

    def original(self, item_id: str) -> Original | None:
        """Return the video that an item stands for, or None if the item is no longer listed."""
        entries = (entry for item, _, entry in self.listed(self.file.read()) if item.id == item_id)
        return next((Original(self.catalogue.root, entry) for entry in entries), None)

    def listed(self, sheet: Sheet) -> Iterator[tuple[Item, SheetRow, Entry]]:
        """Yield the item, the row and the video's entry for each row that is one of the catalogue's videos."""
        for row in sheet.rows:
            if entry := self.catalogue.entry(row):
                item_id = self._id_of(entry.path, row.span)
                guess = row.guess if row.guess in (NONE_OF_THESE, *self.classes) else ""
                yield Item(item_id, entry.path, row.span, row.label, row.skipped, guess), row, entry

    def name_folders(self, sheet: Sheet) -> None:
        """Fill in the folder of each row that has none, so that the list can be read without being told the videos."""
        for row in sheet.rows:
            if not row.folder:
                sheet.set(row.line, {FOLDER_COLUMN: str(self.catalogue.folder_of(row))})
