"""Decoding with DALI: NVDEC on a GPU, or the same pipeline on the CPU (which reads VP9 but not H.264).

DALI never seeks: it decodes from a video's first frame, and starts again for each frame that is asked for twice. So it
is given only the packets that are needed, and asked for each frame once. Repeats are made after resizing.

Streams that read the same videos share one pipeline. It decodes the frames that any of them needs, and then has a
branch for each stream. Every operator after the decoder runs on the device that holds the decoder's output.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from torch import Tensor

from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.video.packed.excerpts import excerpt
from vda_dist.video.views import DecoderName, Rows, Views

_MAX_BATCH = 64
_MAX_PIPELINES = 3  # Of one decoder. Each holds threads, and on a GPU memory too.
_ENGINES = {(8, 0): 5, (9, 0): 7}  # By compute capability: A100 and H100
_USUAL_ENGINES = 4


def _graph(streams: Sequence[DecodeSettings]) -> Any:
    """Define a pipeline with one decoder, and one output for each of the `streams`."""
    encoded = fn.external_source(name="encoded", dtype=types.UINT8, ndim=1)
    frames = fn.external_source(name="frames", dtype=types.INT32, ndim=1)
    backend = "mixed" if streams[0].device.type == "cuda" else "cpu"
    # Without padding a frame past the end is an error; the default would make it black. Pinning the
    # decoder's threads would put every rank's on the same cores.
    video = fn.decoders.video(encoded, frames=frames, pad_mode="none", affine=False, device=backend)
    return tuple(_branch(video, settings, number, len(streams) > 1) for number, settings in enumerate(streams))


def _branch(video: Any, settings: DecodeSettings, number: int, is_shared: bool) -> Any:
    """Add the operators that make the clips of the stream with this `number`. `_branch_inputs` feeds them.

    If the decoded `video` `is_shared` with other streams, this stream's frames are first picked out of it.
    """

    def source(name: str, dtype: Any, ndim: int) -> Any:
        return fn.external_source(name=f"{name}_{number}", dtype=dtype, ndim=ndim)

    if is_shared:
        video = fn.sequence_rearrange(video, new_order=source("chosen", types.INT32, 1))
    video = fn.resize(
        video,
        size=[settings.size, settings.size],
        roi_start=source("start", types.FLOAT, 1),
        roi_end=source("end", types.FLOAT, 1),
        roi_relative=True,
        interp_type=types.INTERP_LINEAR,
        antialias=True,
    )
    return fn.crop_mirror_normalize(
        fn.sequence_rearrange(video, new_order=source("order", types.INT32, 1)),
        mirror=source("flip", types.INT32, 0),
        mean=[255 * value for value in settings.mean],
        std=[255 * value for value in settings.std],
        dtype=types.FLOAT,
        output_layout="FHWC",
    )


def _branch_inputs(views: Views, decoded: Sequence[Rows], number: int, is_shared: bool) -> dict[str, Any]:
    """Return the inputs of one branch. `decoded` has the rising numbers of the decoded frames of each video."""
    # Each distinct frame is resized once. Its `order` then puts it in every place where the clips show it.
    distinct, orders = zip(*(np.unique(frames.ravel(), return_inverse=True) for frames in views.frames), strict=True)
    boxes = views.boxes.astype(np.float32)
    inputs: dict[str, Any] = {
        "order": np.array(orders, np.int32),
        "start": np.ascontiguousarray(boxes[:, [1, 0]]),
        "end": np.ascontiguousarray(boxes[:, [3, 2]]),
        "flip": views.flips.astype(np.int32),
    }
    if is_shared:
        inputs["chosen"] = [np.searchsorted(*pair).astype(np.int32) for pair in zip(decoded, distinct, strict=True)]
    return {f"{name}_{number}": values for name, values in inputs.items()}


def _threads(settings: DecodeSettings) -> int:
    """Return the pipeline's number of threads. On a GPU each feeds one NVDEC engine, and more only take memory."""
    if settings.device.type != "cuda":
        return settings.threads
    return _ENGINES.get(torch.cuda.get_device_capability(settings.device), min(settings.threads, _USUAL_ENGINES))


def _pipeline(streams: Sequence[DecodeSettings]) -> Any:
    # The dynamic executor gives up its output buffers, so torch can keep them without a copy.
    pipeline = pipeline_def(_graph)(
        streams,
        batch_size=_MAX_BATCH,
        num_threads=_threads(streams[0]),
        device_id=streams[0].device.index,
        prefetch_queue_depth=1,
        exec_dynamic=True,
    )
    pipeline.build()
    return pipeline


class DaliDecoder:
    """Decodes packed videos into clips with DALI. Threads may share it."""

    name: DecoderName = "dali"

    def __init__(self, settings: DecodeSettings) -> None:
        self.settings = settings
        self._pipelines: dict[tuple[DecodeSettings, ...], Any] = {}  # By their streams, with the latest used last
        self._pool = ThreadPoolExecutor(settings.threads, "excerpt")
        self._lock = threading.Lock()  # Validation decodes while the training prefetch is still running.

    def __call__(self, videos: Sequence[bytes], views: Views) -> Tensor:
        return self.together(videos, [(self, views)])[0]

    def together(self, videos: Sequence[bytes], wanted: Sequence[tuple["DaliDecoder", Views]]) -> list[Tensor]:
        """Return the clips that each decoder would give for its views. A frame is decoded once for them all."""
        streams = tuple(decoder.settings for decoder, _ in wanted)
        batches = []
        with self._lock:
            for first in range(0, len(videos), _MAX_BATCH):
                part = slice(first, first + _MAX_BATCH)
                parts = [Views(views.frames[part], views.boxes[part], views.flips[part]) for _, views in wanted]
                batches.append(self._run(videos[part], streams, parts))
        return [clips[0] if len(clips) == 1 else torch.cat(clips) for clips in zip(*batches, strict=True)]

    def _run(
        self, videos: Sequence[bytes], streams: tuple[DecodeSettings, ...], stream_views: Sequence[Views]
    ) -> list[Tensor]:
        """Return each stream's clips of at most `_MAX_BATCH` videos."""
        needed = np.concatenate([views.frames.reshape(len(videos), -1) for views in stream_views], axis=1)
        decoded = [np.unique(numbers) for numbers in needed]
        excerpts = list(self._pool.map(excerpt, videos, (numbers.tolist() for numbers in decoded)))
        inputs = {
            "encoded": [np.frombuffer(video, np.uint8) for video, _ in excerpts],
            "frames": [np.array(numbers, np.int32) for _, numbers in excerpts],
        }
        for number, views in enumerate(stream_views):
            inputs |= _branch_inputs(views, decoded, number, len(streams) > 1)

        device = self.settings.device
        cuda_stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        # An error ruins a pipeline for good, so it is kept only once it has run.
        pipeline = self._pipelines.pop(streams, None) or _pipeline(streams)
        outputs = pipeline.run(cuda_stream, **inputs)
        self._pipelines[streams] = pipeline
        if len(self._pipelines) > _MAX_PIPELINES:
            del self._pipelines[next(iter(self._pipelines))]
        return [
            torch.from_dlpack(output.as_tensor()).unflatten(1, views.frames.shape[1:]).movedim(-1, -3)
            for output, views in zip(outputs, stream_views, strict=True)
        ]
