"""Fitting a stage's steps into the memory of the GPUs, by measuring what a step on a few videos takes."""

import gc
import math
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vda_dist.config.schema import Config
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note
from vda_dist.data.batch import Batch
from vda_dist.methods.base import Network, Stage
from vda_dist.models.weights import Weights
from vda_dist.training.engine_settings import EngineSettings, state_keys, trains_in_bf16
from vda_dist.training.learner import recompute_activations, set_learners, total_loss
from vda_dist.training.loaded_job import LoadedJob

_MEASURED_VIDEOS = 2, 3  # The videos of each domain on each rank. A BatchNorm over the videos would refuse just one.
_USABLE_FRACTION = 0.8  # The rest is for cuDNN's workspace, the decoder, NCCL and fragmentation.
_BATCHES_IN_USE = 3  # Beside the prefetched ones: the stage's first, the current one, and one that is being decoded
_COPIES_IN_THE_ENGINE = 2  # DeepSpeed's flat buffers hold this many copies of each parameter that learns.


@dataclass(frozen=True)
class StepMemory:
    """A rank needs `fixed` bytes for a stage, and `per_video` more for each video of one domain in its micro-batch."""

    fixed: int
    per_video: int

    def most_videos(self, usable: float) -> int:
        """Return how many videos of each domain fit into `usable` bytes."""
        return int((usable - self.fixed) // max(self.per_video, 1))


def fit_into_memory(loaded: LoadedJob, stage: Stage[Any], weights: Weights) -> EngineSettings:
    """Return the run's settings, with more accumulation if a rank's share of the batch would not fit into its GPU.

    A method that needs whole batches recomputes its activations instead. Every rank must call this.
    """
    config = loaded.job.config
    context = loaded.context
    settings = EngineSettings.of(config)
    share = math.ceil(config.train.batch_size / context.world_size)
    videos = math.ceil(share / config.train.accumulation)
    backbone_learns = stage.losses and loaded.builder.recipe.setup.backbone_learns
    if not backbone_learns or videos < _MEASURED_VIDEOS[-1] or context.free_gpu_bytes() is None:
        return settings

    gc.collect()  # The last stage's engine refers to itself, and so still holds its memory.
    memory = measure_step(loaded, stage, weights)
    gc.collect()
    free = context.free_gpu_bytes() or 0
    fitting = min(context.gather(memory.most_videos(_USABLE_FRACTION * free)))
    if fitting >= videos:
        return settings

    needed = memory.fixed + videos * memory.per_video
    finding = f"The stage '{stage.name}' needs about {needed / 1e9:.1f} GB of a GPU that has {free / 1e9:.1f} GB free"
    accumulation = math.ceil(share / max(fitting, 1))
    train = replace(config.train, accumulation=accumulation)
    if _is_allowed(loaded, replace(config, train=train)):
        loaded.listen(Note(f"{finding}, so it runs with train.accumulation={accumulation}."))
        return replace(settings, train=train)
    loaded.listen(Note(f"{finding}, and the method needs whole batches, so it runs with engine.recompute=true."))
    return replace(settings, engine=replace(config.engine, recompute=True))


def measure_step(loaded: LoadedJob, stage: Stage[Any], weights: Weights) -> StepMemory:
    """Measure two small steps of a network that is then thrown away, and add what the engine and the loader hold."""
    config = loaded.job.config
    context = loaded.context
    network = loaded.builder.network(weights).to(context.device)
    set_learners(network, stage)
    if config.engine.recompute:
        recompute_activations(network)

    peaks = []
    for videos in _MEASURED_VIDEOS:
        train = replace(config.train, batch_size=videos * context.world_size, accumulation=1)
        with closing(loaded.loader(stage, train).batches(range(1), range(1))) as batches:
            batch = next(batches).batch
        held_batches = (config.loader.prefetch + _BATCHES_IN_USE) * _bytes_of_inputs(batch)
        peaks.append(_peak_of_a_step(network, stage, batch, config) + held_batches)
    fewer, more = _MEASURED_VIDEOS
    per_video = (peaks[1] - peaks[0]) // (more - fewer)
    loaded_ahead = loaded.loader(stage).fewest_videos_ahead * _bytes_of_inputs(batch) // more
    fixed = peaks[0] - fewer * per_video + loaded_ahead + _bytes_of_state(network, config, context.world_size)
    return StepMemory(fixed, per_video)


@contextmanager
def explaining_a_full_gpu(stage: Stage[Any]) -> Iterator[None]:
    """Turn torch's error for a GPU that is out of memory into one that names the settings which need less."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"The GPU ran out of memory in the stage '{stage.name}'. Repeat the command with more cluster.workers, a "
            "higher train.accumulation or engine.zero, or engine.recompute=true. A new run can also lower "
            f"train.batch_size or sampling.size. Torch says: {error}"
        ) from error


class _PeakMemory(TorchDispatchMode):
    """Counts the most bytes that the tensors which are made within its block hold at once.

    CUDA's own count would include cuDNN's workspace, which does not grow in step with the batch.
    """

    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._held = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = _storages_in((args, kwargs))
        for identity, storage in _storages_in(result).items():
            if identity not in given:  # Otherwise it is a view, or was changed in place.
                self._held += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak = max(self.peak, self._held)
        return result

    def _release(self, size: int) -> None:
        self._held -= size


def _storages_in(values: object) -> dict[int, torch.UntypedStorage]:
    tensors = (value for value in tree_leaves(values) if isinstance(value, Tensor) and value.layout == torch.strided)
    storages = [tensor.untyped_storage() for tensor in tensors]
    return {id(storage): storage for storage in storages}


def _peak_of_a_step(network: Network, stage: Stage[Any], batch: Batch, config: Config) -> int:
    """Return the most bytes that the tensors of one forward and backward pass hold at once.

    The gradients are made beforehand, as they are under accumulation. Otherwise they would hide how activations grow.
    """
    assert stage.losses
    device = batch.context.device
    for parameter in network.parameters():
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
    with _PeakMemory() as memory:
        with torch.autocast(device.type, torch.bfloat16, trains_in_bf16(config.engine, device)):
            loss = total_loss(stage.losses(network, batch))
        loss.backward()
    for parameter in network.parameters():
        parameter.grad = None
    return memory.peak


def _bytes_of_inputs(batch: Batch) -> int:
    views = [*batch.videos, *([batch.second_view] if batch.second_view else [])]
    return sum(tensor.nbytes for videos in views for tensor in videos.streams.values())


def _bytes_of_state(network: Network, config: Config, world_size: int) -> int:
    """Return the bytes of the weights, their gradients and the optimiser's state, which ZeRO shards or offloads."""
    weights = sum(tensor.nbytes for tensor in network.state_dict().values())
    learning = sum(parameter.nbytes for parameter in network.parameters() if parameter.requires_grad)
    optimizer = 0 if config.engine.offload else learning * (len(state_keys(config.train)) + _COPIES_IN_THE_ENGINE)
    return weights + learning + optimizer // (world_size if config.engine.zero else 1)


def _is_allowed(loaded: LoadedJob, config: Config) -> bool:
    """Return whether the method accepts `config`. One whose loss is over the whole batch refuses accumulation."""
    try:
        loaded.builder.recipe.method.check(config, encoder_learns=bool(loaded.builder.backbone.upper))
    except UserError:
        return False
    return True
