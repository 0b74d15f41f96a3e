"""A run as one ONNX file, which is written only if ONNX Runtime agrees with the run.

They agree if their log-probabilities on generated inputs are within 0.05. The file takes a batch of any size. `clips`
and `flow_clips` are [videos, clips, frames, 3, size, size], where the channels of flow are the motion to the right and
downward, and the speed. `masks` is [videos, clips, rows, columns], with each cell's probability of being a person.
`motion_clips` is [videos, 8, 5, 3, 112, 112], of the whole frame. `probabilities` is [videos, classes].
"""

import logging
import warnings
from typing import Any

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data.batch import Videos
from vda_dist.data.decoding.normalising import normalised_clips
from vda_dist.data.domains import Domain
from vda_dist.inference.export_description import MASKS, ExportDescription, describe
from vda_dist.inference.loaded_run import LoadedRun, check_camera
from vda_dist.models.backbone import Encoder
from vda_dist.models.layers.masks import PersonMasking
from vda_dist.video.view_plan import plan_views

# The tolerance is on log-probabilities, because a confident model's probabilities are close however wrong the file is.
TOLERANCE = 0.05
_MAX_BYTES = 2**31 - 2**24  # Protobuf's limit, less room for the graph


class _MasksAsGiven(PersonMasking):
    """Takes the place of the layer that draws masks from boxes, because an exported model is given the masks."""

    def forward(self, boxes: Tensor, height: int, width: int) -> Tensor:
        return boxes


class _ExportedModel(nn.Module):
    """A run's whole model, from each stream's pixels between 0 and 1 to class probabilities."""

    def __init__(self, run: LoadedRun, input_names: list[str], domain: Domain) -> None:
        super().__init__()
        self.input_names = input_names
        self._domain = domain
        self._streams = run.builder.streams
        self._views = plan_views([1], [1.0], run.config.sampling, None)  # Prediction does not look at them.
        self.network = run.model.network
        self.extractors = nn.ModuleList(stream.extractor or nn.Identity() for stream in self._streams)
        for name, module in list(self.network.named_modules()):
            if isinstance(module, PersonMasking):
                self.network.set_submodule(name, _MasksAsGiven())
            elif isinstance(module, Encoder):
                module.precision = "fp32"

    def forward(self, *inputs: Tensor) -> Tensor:
        by_name = dict(zip(self.input_names, inputs, strict=True))
        streams = {
            stream.name: extract(normalised_clips(by_name[stream.export_name], stream.mean, stream.std)).float()
            for stream, extract in zip(self._streams, self.extractors, strict=True)
        }
        videos = Videos(
            domain=self._domain,
            streams=streams,
            valid=inputs[0].new_ones(1),
            count=1,
            rows=np.zeros(1, np.int64),
            seeds=derive("export"),
            views=self._views,
            boxes=by_name.get(MASKS),
        )
        return self.network.predict(videos).softmax(-1)


def export(run_location: Location, file: Location, camera: str | None = None) -> tuple[ExportDescription, float]:
    """Write the file. Return its description, and the largest difference of its log-probabilities from the run's.

    A file is for one camera, so a run that has several needs to be told which.
    """
    file.parent.check_writable("FILE")
    if not file.name.lower().endswith(".onnx") or file.is_folder():
        raise UserError(f"FILE: {file} is not the name of an ONNX file. Give one that ends with .onnx.")
    run = LoadedRun(run_location)
    camera_names = run.model.camera_names
    check_camera(camera, camera_names)
    if camera is None and len(run.model.cameras) > 1:
        raise UserError(f"{run_location} has several cameras. Choose one with --camera: {', '.join(camera_names)}.")
    description = describe(run)
    domain = run.model.domains[camera_names.index(camera) if camera else 0]
    model = _ExportedModel(run, list(description.inputs), domain).eval()
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > _MAX_BYTES:
        raise UserError(f"{run_location} has a model above ONNX's limit of 2 GB a file. Use a smaller backbone.")
    proto = _traced(model, _example(description, count=2, seed=0))
    proto.metadata_props.add(key="vda_dist", value=description.to_json())
    content = proto.SerializeToString()

    difference = _largest_difference(content, model, description)
    if not difference <= TOLERANCE:  # This form also refuses NaN.
        raise VdaError(
            f"ONNX Runtime's log-probabilities differ from the run's by {difference:.2g}, so nothing was written."
        )
    file.write(content)
    return description, difference


def _largest_difference(content: bytes, model: _ExportedModel, description: ExportDescription) -> float:
    """Compare ONNX Runtime's log-probabilities with torch's, at batch sizes other than the one that was traced."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for count in (1, 3):
        inputs = _example(description, count, seed=count)
        arrays = {name: tensor.numpy() for name, tensor in zip(model.input_names, inputs, strict=True)}
        (exported,) = session.run(None, arrays)
        with torch.no_grad():
            expected = model(*inputs).numpy()
        differences.append(np.abs(np.log((exported + 1e-20) / (expected + 1e-20))).max())
    return float(np.max(differences))


def _traced(model: _ExportedModel, example: tuple[Tensor, ...]) -> Any:
    """Return the model as an ONNX `ModelProto` that takes any number of videos."""
    batch = torch.export.Dim("videos")
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            model,
            example,
            input_names=model.input_names,
            output_names=["probabilities"],
            dynamic_shapes={"inputs": tuple({0: batch} for _ in example)},
            verbose=False,
        )
    assert program
    proto = program.model_proto
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # These hold the paths of this machine's source files.
    return proto


def _example(description: ExportDescription, count: int, seed: int) -> tuple[Tensor, ...]:
    """Return random inputs for `count` videos.

    The pictures are smooth and change slowly, because on white noise optical flow would amplify rounding errors.
    """
    generator = torch.Generator().manual_seed(seed)
    inputs = []
    for export_input in description.inputs.values():
        if export_input.sampling is None:
            inputs.append(torch.rand(count, *export_input.shape, generator=generator))
        else:
            clips, frames, _, height, width = export_input.shape
            coarse = torch.rand(count * clips, 3, 2, 8, 8, generator=generator)
            smooth = F.interpolate(coarse, (frames, height, width), mode="trilinear")
            inputs.append(smooth.transpose(1, 2).unflatten(0, (count, -1)).contiguous())
    return tuple(inputs)
