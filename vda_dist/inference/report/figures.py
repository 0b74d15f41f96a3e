"""A report's charts and pictures, as data URLs. No name of a file or a class is drawn into one."""

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image

from vda_dist.data.domains import SOURCE, kind_of
from vda_dist.inference.report.data import DomainSample
from vda_dist.runs.metrics import LOSS, VALIDATION, MetricsLine

Lines = Sequence[MetricsLine]
_MAX_POINTS = 400
OTHER_CLASSES = "#b0b0b0"
# The strong colours of Matplotlib's tab20 and then its pale ones, without its two greys
PALETTE = [to_hex(colormaps["tab20"](n)) for n in (*range(0, 20, 2), *range(1, 20, 2)) if n not in (14, 15)]
_SOURCE_STYLE = ("o", "#1f77b4")  # A marker and a colour
_TARGET_STYLE = ("^", "#e8710a")


def curves_by_stage(metrics: Lines) -> list[tuple[str, str]]:
    """Return the name of each stage that has losses, with a chart of its losses and accuracies."""
    charts = []
    for stage, group in groupby(metrics, key=lambda line: line.stage):
        lines = list(group)
        names = list(dict.fromkeys(name for line in lines for name in line.values))
        loss_names = [name for name in names if name.startswith(LOSS)]
        if not loss_names:  # The stage was solved in closed form, and has no curve.
            continue
        accuracy_names = [name for name in names if name.endswith("accuracy")]
        figure = Figure(figsize=(9, 2.4), layout="constrained")
        losses, accuracies = figure.subplots(1, 2)
        _plot(losses, lines, loss_names, "Loss", legend=True)
        _plot(accuracies, lines, accuracy_names, "Accuracy", percent=True, legend=True)
        charts.append((stage, png(figure)))
    return charts


def throughput(metrics: Lines) -> str:
    """Return a chart of the videos a second and of the time spent waiting for data."""
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    speed, wait = figure.subplots(1, 2)
    _plot(speed, metrics, ["videos_per_second"], "Videos a second")
    speed.set_ylim(bottom=0)
    _plot(wait, metrics, ["data_wait"], "Time waiting for data", percent=True)
    return png(figure)


def class_colours(samples: Mapping[str, DomainSample], classes: int) -> list[str]:
    """Return a colour for each class. The commonest classes get the palette's, and all others `OTHER_CLASSES`."""
    frequencies = sum((sample.shares for sample in samples.values()), np.zeros(classes))
    commonest = np.sort(np.argsort(-frequencies, kind="stable")[: len(PALETTE)])
    colours = dict(zip(commonest.tolist(), PALETTE, strict=False))
    return [colours.get(number, OTHER_CLASSES) for number in range(classes)]


def features(samples: Mapping[str, DomainSample], by_label: list[str], titles: Mapping[str, str]) -> str:
    """Return scatter plots of the features before and after training. `by_label` has each class's colour."""
    figure = Figure(figsize=(9, 3), layout="constrained")
    before, after, by_class = figure.subplots(1, 3)
    for number, (domain, sample) in enumerate(samples.items()):
        marker, colour = _SOURCE_STYLE if kind_of(domain) == SOURCE.name else _TARGET_STYLE
        if domain != kind_of(domain):  # A further source or target gets a colour of its own.
            colour = PALETTE[(number + 2) % len(PALETTE)]
        panels = [
            (before, sample.before, colour),
            (after, sample.after, colour),
            (by_class, sample.after, [by_label[label] for label in sample.labels]),
        ]
        for axes, points, colours in panels:
            axes.scatter(
                *points.T,
                s=12,
                c=colours,
                marker=marker,
                alpha=0.6,
                linewidths=0,
                label=titles[domain].replace("$", r"\$"),
            )
    for axes, title in zip(figure.axes, ("Before, by domain", "After, by domain", "After, by class"), strict=True):
        axes.set(title=title, xticks=[], yticks=[])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=4)
    return png(figure)


def frames(pictures: np.ndarray) -> list[str]:
    return [jpeg(picture) for picture in pictures]


def with_heat(pictures: np.ndarray, maps: np.ndarray) -> list[str]:
    """Return a video's pictures with their activation maps laid over them. All its clips share one scale."""
    heat = maps.clip(0) / max(maps.max(), 1e-12)
    enlarged = (_enlarge(clip_map, pictures.shape[1], Image.Resampling.BILINEAR) for clip_map in heat)
    overlays = np.stack([colormaps["inferno"](clip_map)[..., :3] for clip_map in enlarged])
    return frames(0.5 * pictures + 0.5 * 255 * overlays)


def with_masks(pictures: np.ndarray, masks: np.ndarray) -> list[str]:
    """Return a video's pictures with the cells that hold a human tinted green."""
    human = np.stack([_enlarge(mask, pictures.shape[1], Image.Resampling.NEAREST) for mask in masks])[..., None]
    return frames(pictures + 0.35 * human * (np.array([40, 255, 90]) - pictures))


def _enlarge(cells: np.ndarray, side: int, resampling: Image.Resampling) -> np.ndarray:
    return np.asarray(Image.fromarray(cells.astype(np.float32)).resize((side, side), resampling))


def _plot(axes: Axes, lines: Lines, names: list[str], title: str, percent: bool = False, legend: bool = False) -> None:
    """Draw the metrics called `names` against the step. A long curve is averaged down to `_MAX_POINTS` points."""
    for name in names:
        points = np.array([(line.step, line.values[name]) for line in lines if name in line.values])
        if len(points):
            means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), _MAX_POINTS))])
            label = name.removeprefix(LOSS).replace(VALIDATION, "held-out ").replace("_", " ")
            axes.plot(*means.T, "o-" if len(means) < 10 else "-", markersize=4, linewidth=1.2, label=label)
    axes.set(title=title, xlabel="Step")
    axes.spines[["top", "right"]].set_visible(False)
    if percent:
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if axes.lines and legend:
        axes.legend(frameon=False, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)


def png(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130, metadata={"Software": None})
    return data_url("png", content.getvalue())


def jpeg(picture: np.ndarray) -> str:
    """Return a picture [height, width, 3] as the data URL of a JPEG."""
    content = io.BytesIO()
    Image.fromarray(picture.astype(np.uint8)).save(content, "JPEG", quality=85)
    return data_url("jpeg", content.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
