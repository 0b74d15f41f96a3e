"""What an ONNX file says of itself: its classes, and how to prepare each of its inputs."""

import json
from dataclasses import dataclass

from vda_dist.config.schema import Flow, Sampling
from vda_dist.data.packing.clock import MAX_RATE
from vda_dist.inference.loaded_run import LoadedRun

MASKS = "masks"
OUTPUT = "probabilities: [videos, classes]"
_VIDEO = (
    "Divide the video's mean frame rate by the least whole number that brings it to max_rate or less. At each tick of "
    "that rate, from the first frame's time to the end of the last frame, take the latest frame whose time is at most "
    "half an original frame interval after the tick. Convert it to RGB by its own colour matrix and range (BT.601 if "
    "it names none; HDR is mapped to BT.709). If its shorter side is above short_side, shrink it to that with FFmpeg's "
    "bicubic scale filter, rounding the longer side to an even number. Turn and mirror it as its display matrix says. "
    "A square is one as displayed, so allow for pixels that are not square."
)
_FRAMES = (
    "Number the video's n frames from 0, as `video` says. With divisions rounded down, let "
    "step = min(max((n - clips) / max(frames - 1, 1), 1), stride) and reach = (frames - 1) * step. If apart is true "
    "and n / clips > reach, let room = n and back = reach; if not, let room = max(n - reach, min(n, clips)) and "
    "back = 0. With edge(c) = c * room / clips, frame f of clip c is number "
    "min((edge(c) + edge(c + 1) - back) / 2 + f * step, n - 1)."
)
_FLOW = (
    "For frame t, let a = max(min(t - flow.gap / 2, n - 1 - flow.gap), 0). Squeeze the whole frames a and "
    "min(a + flow.gap, n - 1) to flow.size by flow.size pixels, and estimate the flow from the first to the second: "
    "with OpenCV's DIS at its medium preset on grey frames, or with torchvision's large RAFT. If flow.steady is true, "
    "subtract its median. Give it in the pixels of the unsqueezed picture at a short side of 256, divide it by "
    "flow.bound, and clip it to between -1 and 1. That is u to the right and v downward."
)
FITS = "The file does not say whether a video fits any class. It gives a best class to idle and foreign videos too."
_SAMPLING_KEYS = ("clips", "frames", "stride", "apart", "size", "fit")
_FLOW_KEYS = ("estimator", "size", "gap", "steady", "bound")


@dataclass(frozen=True)
class ExportInput:
    """`shape` is that of one video. `sampling` is given for an input of pixels, and `flow` if they show flow."""

    shape: tuple[int, ...]
    axes: str
    how: str
    sampling: Sampling | None = None
    flow: Flow | None = None


@dataclass(frozen=True)
class ExportDescription:
    """`inputs` are by name, in the order in which the file takes them."""

    method: str
    classes: list[str]
    inputs: dict[str, ExportInput]
    short_side: int  # A larger picture is first shrunk to this, as the training videos were.

    def to_json(self) -> str:
        """The file's metadata `vda_dist`."""
        inputs = {
            name: {"shape": ["videos", *each.shape]}
            | {key: getattr(each.sampling, key) for key in _SAMPLING_KEYS if each.sampling}
            | ({"flow": {key: getattr(each.flow, key) for key in _FLOW_KEYS}} if each.flow else {})
            | {"axes": each.axes, "how": each.how}
            for name, each in self.inputs.items()
        }
        video = {"max_rate": float(MAX_RATE), "short_side": self.short_side, "how": _VIDEO}
        model = {"method": self.method, "classes": self.classes}
        return json.dumps(model | {"video": video, "inputs": inputs, "output": OUTPUT, "fits": FITS})


def describe(run: LoadedRun) -> ExportDescription:
    leading, *added = ((stream.export_name, _pixels(stream.sampling, stream.flow)) for stream in run.builder.streams)
    masks = [(MASKS, _masks(run))] if run.builder.recipe.needs_masks else []
    return ExportDescription(
        run.config.method.name, run.model.classes, dict([leading, *masks, *added]), run.packing.short_side
    )


def _pixels(sampling: Sampling, flow: Flow | None) -> ExportInput:
    fit = "Take the largest central square, to the nearest pixel" if sampling.fit == "crop" else "Take the whole frame"
    resize = f"{fit}, and resize it to size by size pixels as Pillow's BILINEAR does, which antialiases."
    how = [_FRAMES, resize, "Give RGB from 0 to 1, not normalised."]
    if flow:
        how = [_FRAMES, _FLOW, resize, "Give (1 + u) / 2, (1 + v) / 2, and the length of (u, v) but at most 1."]
    shape, channel = (sampling.clips, sampling.frames, 3, sampling.size, sampling.size), "channel" if flow else "colour"
    return ExportInput(shape, f"video, clip, frame, {channel}, row, column", " ".join(how), sampling, flow)


def _masks(run: LoadedRun) -> ExportInput:
    return ExportInput(
        (run.config.sampling.clips, *run.builder.backbone.map_size),
        "video, clip, row, column",
        f"Detect each {run.config.masks.label} in each clip's middle frame, cropped like the clip. Give each "
        "cell the most that any box's score times the share of the cell that it covers comes to.",
    )
