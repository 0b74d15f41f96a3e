"""An off-the-shelf object detector from transformers, asked for one class."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.core.errors import UserError
from vda_dist.core.temporary import scratch_folder
from vda_dist.models import downloads
from vda_dist.models.cpu_kernels import CpuKernels, replace_forward
from vda_dist.models.precision import Precision, computing_in, is_large, is_native
from vda_dist.models.weights import revision_of


@contextmanager
def _origin(name: str) -> Iterator[str]:
    """Yield a folder of the files that the driver offers, or else `name`, whose download is then recorded."""
    from huggingface_hub import try_to_load_from_cache

    if name in downloads.offered:
        with scratch_folder() as folder:
            for file, content in downloads.offered[name]().items():
                Path(folder, file).write_bytes(content)
            yield folder
        return
    yield name
    if Path(name).is_dir():
        return
    config = try_to_load_from_cache(name, "config.json", revision=revision_of(name))
    if isinstance(config, str):
        downloads.fetched[name] = [file for file in Path(config).parent.iterdir() if file.is_file()]


class Detector:
    """Finds the boxes of the class `label`. Frames must be normalised by `mean` and `std`.

    `name` is a Hugging Face name or a folder. With `may_round`, a large detector computes in bf16 where it can.
    """

    def __init__(self, name: str, label: str, device: torch.device, may_round: bool = False) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # A stranger's run can name the detector, and transformers would otherwise offer to run its code.
        options = {"revision": revision_of(name), "trust_remote_code": False}
        try:
            with _origin(name) as origin:
                self._processor: Any = transformers.AutoImageProcessor.from_pretrained(origin, **options)
                model, report = transformers.AutoModelForObjectDetection.from_pretrained(
                    origin, output_loading_info=True, **options
                )
        except (OSError, ValueError, ImportError) as error:
            raise UserError(
                f"masks.detector: cannot load {name} ({str(error).strip().splitlines()[0]}). "
                "Check the name and the network, or give boxes with masks.boxes."
            ) from error
        if report["missing_keys"]:
            raise UserError(f"masks.detector: {name} has no weights for {min(report['missing_keys'])}. Use a detector.")
        labels = {text.lower(): number for number, text in model.config.id2label.items()}
        if label.lower() not in labels:
            raise UserError(f"masks.label={label} is not a class of {name}. Choose from: {', '.join(sorted(labels))}.")
        self._label = labels[label.lower()]
        self.model = model.eval().to(device)
        self._fast_model = self.model
        in_bf16 = may_round and is_native("bf16", device) and is_large(model, device)
        self._precision: Precision = "bf16" if in_bf16 else "fp32"
        if in_bf16 and device.type == "cpu":
            self._fast_model = _with_cpu_kernels(model)
        normalises = self._processor.do_normalize  # RT-DETR's does not, and yet names a mean.
        self.mean = tuple(self._processor.image_mean) if normalises else (0.0, 0.0, 0.0)
        self.std = tuple(self._processor.image_std) if normalises else (1.0, 1.0, 1.0)

    @torch.no_grad()
    def __call__(self, frames: Tensor, min_score: float) -> list[Tensor]:
        """Return the boxes [n, 5] in each of `frames` [N, 3, H, W]: left, top, right, bottom (0 to 1) and score."""
        with computing_in(self._precision, frames.device):
            output = self._fast_model(pixel_values=frames)
        output.logits = output.logits.float()
        output.pred_boxes = output.pred_boxes.float()
        boxes_by_frame = []
        for detections in self._processor.post_process_object_detection(output, threshold=min_score):
            boxes = torch.cat([detections["boxes"].clamp(0, 1), detections["scores"][:, None]], 1)
            boxes_by_frame.append(boxes[detections["labels"] == self._label].cpu())
        return boxes_by_frame


def _with_cpu_kernels(model: nn.Module) -> nn.Module:
    """Return a copy of `model` that shares its weights, and is faster on a CPU in bf16."""
    fast_model = CpuKernels(model).layers("bf16")
    for layer in fast_model.modules():
        # The frozen BatchNorm of transformers would turn every map back to fp32, in two passes.
        if type(layer).__name__.endswith("FrozenBatchNorm2d"):
            statistics: dict[str, Any] = dict(layer.named_buffers())
            replace_forward(layer, partial(F.batch_norm, **statistics))
    return fast_model
