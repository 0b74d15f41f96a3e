"""The rows of a list that a user is to answer, and saving each answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vda_dist.core.errors import UserError, suggest
from vda_dist.core.hashing import digest
from vda_dist.data.labelled import NONE_OF_THESE
from vda_dist.data.sources.video_lists import FOLDER_COLUMN
from vda_dist.inference.labelling.catalogue import Catalogue
from vda_dist.inference.labelling.label_file import LabelFile
from vda_dist.inference.labelling.sheet import Sheet, SheetRow
from vda_dist.video.entries import Entry, Span
from vda_dist.video.originals import Original


@dataclass(frozen=True)
class Item:
    """A video or window to label. `label` is empty until it is answered, and stays so if it is `skipped`."""

    id: str  # It is the same in every process, and does not change when the row is moved.
    path: str
    span: Span | None
    label: str
    skipped: bool
    guess: str  # The model's best class


class AnsweredElsewhere(UserError):
    """The list holds an answer that the caller has not seen."""


class LabellingTask:
    """The rows of `file` that are among the `catalogue`'s videos. It keeps no answers, and threads may share it."""

    def __init__(self, file: LabelFile, catalogue: Catalogue, classes: Sequence[str]) -> None:
        self.file = file
        self.catalogue = catalogue
        self.classes = [name for name in classes if name != NONE_OF_THESE]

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
        if label not in ("", NONE_OF_THESE, *self.classes):
            raise UserError(f"The model has no class '{label}'.{suggest(label, self.classes)}")
        with self.file.editing() as sheet:
            rows = [row for listed, row, _ in self.listed(sheet) if listed.id == item.id]
            if not rows:
                raise UserError(f"{item.path} is no longer listed in {self.file.location}.")
            latest = next((row.label for row in reversed(rows) if row.label), "")
            if latest not in ("", item.label, label):
                raise AnsweredElsewhere(f"{item.path} has been labelled '{latest}' meanwhile. That answer is kept.")
            for row in rows:
                sheet.set(row.line, {"label": label, "skipped": "yes" if skipped and not label else ""})

    def original(self, item_id: str) -> Original | None:
        """Return the video that an item stands for, or None if the item is no longer listed."""
        entries = (entry for item, _, entry in self.listed(self.file.read()) if item.id == item_id)
        return next((Original(self.catalogue.root, entry) for entry in entries), None)

    def listed(self, sheet: Sheet) -> Iterator[tuple[Item, SheetRow, Entry]]:
        """Yield the item, the row and the video's entry for each row that is one of the catalogue's videos."""
        for row in sheet.rows:
            if entry := self.catalogue.entry(row):
                times = row.span and (row.span.start, row.span.end)
                item_id = digest(str(self.file.location), str(self.catalogue.root), entry.path, times)
                guess = row.guess if row.guess in (NONE_OF_THESE, *self.classes) else ""
                yield Item(item_id, entry.path, row.span, row.label, row.skipped, guess), row, entry

    def name_folders(self, sheet: Sheet) -> None:
        """Fill in the folder of each row that has none, so that the list can be read without being told the videos."""
        for row in sheet.rows:
            if not row.folder:
                sheet.set(row.line, {FOLDER_COLUMN: str(self.catalogue.folder_of(row))})
