"""One picture of a dataset: a row of videos for each class."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from vda_dist.config.schema import Sampling
from vda_dist.core.distributed import CPU
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.loading.readers import ClipReader

_COLUMNS = 8
_MAX_CLASS_ROWS = 60
_UNLABELLED_ROWS = 6
_CELL_WIDTH = 160
_CELL_HEIGHT = 120
_CAPTION_HEIGHT = 18
_GAP = 2
_MAX_ASPECT = 8
_SAMPLE_SIZE = 20_000


def contact_sheet(dataset: Dataset) -> bytes:
    """Return a JPEG that shows the middle frame of a few videos of each class, in its true shape."""
    dataset = dataset.first(_SAMPLE_SIZE)
    labels = np.array(dataset.column("label"), object)
    index = dataset.index()
    rows = [(name, np.flatnonzero(labels == name)[:_COLUMNS]) for name in dataset.classes[:_MAX_CLASS_ROWS]]
    unlabelled = np.flatnonzero([label is None for label in labels])[: _COLUMNS * _UNLABELLED_ROWS]
    rows += [("(no label)", unlabelled[start : start + _COLUMNS]) for start in range(0, len(unlabelled), _COLUMNS)]

    # This mean and standard deviation leave the pixels between 0 and 255.
    decoder = build_decoder("pyav", DecodeSettings(_CELL_WIDTH, (0.0,) * 3, (1 / 255,) * 3, CPU, threads=1))
    reader = ClipReader(index, Sampling(clips=1, size=_CELL_WIDTH, fit="stretch"), decoder)
    column_width = _CELL_WIDTH + _GAP
    row_height = _CELL_HEIGHT + _CAPTION_HEIGHT
    sheet = Image.new("RGB", (_COLUMNS * column_width, len(rows) * row_height), "white")
    for row, (name, videos) in enumerate(rows):
        top = row * row_height
        ImageDraw.Draw(sheet).text((_GAP, top + _GAP), name, "black", font_size=13)
        if not len(videos):
            continue
        frames = reader.read(videos, None).inputs[:, 0, 0].movedim(1, -1).round().byte().numpy()
        for column, (frame, aspect) in enumerate(zip(frames, index.aspects[videos], strict=True)):
            width = max(round(_CELL_HEIGHT * min(aspect, _MAX_ASPECT)), 2)
            in_true_shape = Image.fromarray(frame).resize((width, _CELL_HEIGHT))
            cell = ImageOps.pad(in_true_shape, (_CELL_WIDTH, _CELL_HEIGHT), color="white")
            sheet.paste(cell, (column * column_width, top + _CAPTION_HEIGHT))
    content = io.BytesIO()
    sheet.save(content, "JPEG", quality=85)
    return content.getvalue()
