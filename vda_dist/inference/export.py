"""A run as one ONNX file, which is written only if ONNX Runtime agrees with the run."""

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
from vda_dist.data.domains import Domain
from vda_dist.data.loading.plan import plan_views
from vda_dist.inference.export_description import MASKS, ExportDescription, describe
from vda_dist.inference.loaded_run import LoadedRun, check_camera
from vda_dist.models.backbone import Encoder
from vda_dist.models.layers.masks import PersonMasking

TOLERANCE = 0.05  # Of a probability's logarithm. Those of a model that is sure would be close however wrong it was.
_MAX_BYTES = 2**31 - 2**24  # Protobuf's limit, less room for the graph


class _MasksAsGiven(PersonMasking):
    def forward(self, boxes: Tensor, height: int, width: int) -> Tensor:
        return boxes


class _Whole(nn.Module):
    """A run's whole model, from each stream's pixels between 0 and 1 to class probabilities."""

    def __init__(self, run: LoadedRun, names: list[str], domain: Domain) -> None:
        super().__init__()
        self._domain = domain
        self.network, self.names, self._streams = run.model.network, names, run.builder.streams
        self.extractors = nn.ModuleList(stream.extractor or nn.Identity() for stream in self._streams)
        self.scaling = nn.Buffer(torch.tensor([[each.mean, each.std] for each in self._streams])[..., None, None])
        self._views = plan_views([1], [1.0], run.config.sampling, None)  # Prediction does not look at them.
        for name, part in list(self.network.named_modules()):
            if isinstance(part, PersonMasking):
                self.network.set_submodule(name, _MasksAsGiven())
            elif isinstance(part, Encoder):
                part.precision = "fp32"

    def forward(self, *inputs: Tensor) -> Tensor:
        given = dict(zip(self.names, inputs, strict=True))
        streams = {
            stream.name: extract((given[stream.export_name] - mean) / std).float()
            for stream, extract, (mean, std) in zip(self._streams, self.extractors, self.scaling, strict=True)
        }
        rows, seeds = np.zeros(1, np.int64), derive("export")
        videos = Videos(self._domain, streams, inputs[0].new_ones(1), 1, rows, seeds, self._views, given.get(MASKS))
        return self.network.predict(videos).softmax(-1)


def export(run_location: Location, file: Location, camera: str | None = None) -> tuple[ExportDescription, float]:
    """Write the file. Returns its description, and how far its log-probabilities are from the run's at most.

    A file is for one camera, so a run that has several needs to be told which.
    """
    file.parent.check_writable("FILE")
    if not file.name.lower().endswith(".onnx") or file.is_folder():
        raise UserError(f"FILE: {file} is not the name of an ONNX file. Give one that ends with .onnx.")
    run = LoadedRun(run_location)
    check_camera(camera, run.model.camera_names)
    if camera is None and len(run.model.cameras) > 1:
        raise UserError(
            f"{run_location} has several cameras. Choose one with --camera: {', '.join(run.model.camera_names)}."
        )
    description, domain = describe(run), run.builder.targets[run.model.camera_names.index(camera) if camera else 0]
    whole = _Whole(run, list(description.inputs), domain).eval()
    if sum(tensor.nbytes for tensor in whole.state_dict().values()) > _MAX_BYTES:
        raise UserError(f"{run_location} has a model above ONNX's limit of 2 GB a file. Use a smaller backbone.")
    model = _traced(whole, _example(description, count=2, seed=0))
    model.metadata_props.add(key="vda_dist", value=description.to_json())
    content = model.SerializeToString()

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for count in (1, 3):
        inputs = _example(description, count, seed=count)
        (exported,) = session.run(None, {name: value.numpy() for name, value in zip(whole.names, inputs, strict=True)})
        with torch.no_grad():
            differences.append(np.abs(np.log((exported + 1e-20) / (whole(*inputs).numpy() + 1e-20))).max())
    if not (difference := float(np.max(differences))) <= TOLERANCE:
        raise VdaError(
            f"ONNX Runtime's log-probabilities differ from the run's by {difference:.2g}, so nothing was written."
        )
    file.write(content)
    return description, difference


def _traced(whole: _Whole, example: tuple[Tensor, ...]) -> Any:
    batch = torch.export.Dim("videos")
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            whole,
            example,
            input_names=whole.names,
            output_names=["probabilities"],
            dynamic_shapes={"inputs": tuple({0: batch} for _ in example)},
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:  # They hold the paths of this machine's source files.
        node.ClearField("metadata_props")
    return model


def _example(description: ExportDescription, count: int, seed: int) -> tuple[Tensor, ...]:
    """Smooth pictures that change slowly: on white noise, optical flow would amplify rounding."""
    random, inputs = torch.Generator().manual_seed(seed), []
    for shape, sampling in ((each.shape, each.sampling) for each in description.inputs.values()):
        if sampling is None:
            inputs.append(torch.rand(count, *shape, generator=random))
        else:
            coarse = torch.rand(count * shape[0], 3, 2, 8, 8, generator=random)
            smooth = F.interpolate(coarse, (shape[1], *shape[-2:]), mode="trilinear")
            inputs.append(smooth.transpose(1, 2).unflatten(0, (count, -1)).contiguous())
    return tuple(inputs)
