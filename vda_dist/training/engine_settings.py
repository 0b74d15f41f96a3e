"""Turning a run's settings into a torch optimiser and DeepSpeed's config."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from vda_dist.config.schema import Config, EngineConfig, Train
from vda_dist.core.distributed import DistributedContext
from vda_dist.methods.base import Network
from vda_dist.methods.start import Start
from vda_dist.models.backbone import Encoder
from vda_dist.models.layers.discriminators import Discriminator

_MAX_BUCKET = 50_000_000
_REDUCTIONS = 4  # About how many buckets a step's gradients are reduced in


@dataclass(frozen=True)
class EngineSettings:
    """The part of a run's config that an engine needs."""

    train: Train
    engine: EngineConfig
    backbone_lr_scale: float

    @staticmethod
    def of(config: Config) -> "EngineSettings":
        return EngineSettings(config.train, config.engine, config.backbone.lr_scale)


def state_keys(train: Train) -> tuple[str, ...]:
    """Return the names of the tensors that the optimiser keeps for each parameter."""
    if train.optimizer != "adamw":
        return ("momentum_buffer",) if train.momentum else ()
    return "exp_avg", "exp_avg_sq"


def build_optimizer(network: Network, settings: EngineSettings) -> torch.optim.Optimizer:
    """Return the optimiser of the parameters that learn. Some kinds of part have a rate of their own."""
    train = settings.train
    scales: dict[type[torch.nn.Module], float] = {Encoder: settings.backbone_lr_scale, Start: train.start_lr_scale}
    if train.discriminator_lr_scale != 1:
        scales[Discriminator] = train.discriminator_lr_scale
    kind_by_parameter = {
        id(parameter): kind
        for kind in scales
        for part in network.modules()
        if isinstance(part, kind)
        for parameter in part.parameters()
    }
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = []
    for kind, scale in [(None, 1.0), *scales.items()]:
        members = [parameter for parameter in learning if kind_by_parameter.get(id(parameter)) is kind]
        if members:
            groups.append({"params": members, "lr": train.lr * scale})
    if train.optimizer != "adamw":
        nesterov = train.optimizer == "nesterov" and train.momentum > 0
        return torch.optim.SGD(groups, train.lr, train.momentum, weight_decay=train.weight_decay, nesterov=nesterov)
    return torch.optim.AdamW(groups, train.lr, (train.momentum, 0.999), weight_decay=train.weight_decay, fused=True)


def trains_in_bf16(engine: EngineConfig, device: torch.device) -> bool:
    """Return whether training steps run under autocast. With `auto` they do on a GPU that has bf16."""
    if engine.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(False)
    return engine.precision == "bf16"


def deepspeed_config(settings: EngineSettings, context: DistributedContext, parameters: int) -> dict[str, Any]:
    """Return DeepSpeed's config for a stage in which that many `parameters` learn."""
    train = settings.train
    engine = settings.engine
    bf16 = trains_in_bf16(engine, context.device)
    bucket = min(2 * parameters, _MAX_BUCKET)  # The default allocates 2 GB for any model.
    # A bucket is reduced once it is full, so overlap with the backward pass needs several. ZeRO-0 never overlaps.
    overlaps = engine.zero > 0 and context.world_size > 1
    reduced_together = min(max(parameters // _REDUCTIONS, engine.shard_above, 1), bucket) if overlaps else bucket
    offload = {"device": "cpu", "pin_memory": context.device.type == "cuda"} if engine.offload else None
    return {
        "train_micro_batch_size_per_gpu": math.ceil(train.batch_size / (context.world_size * train.accumulation)),
        "gradient_accumulation_steps": train.accumulation,
        # It is 1.0 when omitted. Without ZeRO the engine uses torch's clipping, which does not wait for the GPU.
        "gradient_clipping": train.max_grad_norm if engine.zero else 0.0,
        "torch_autocast": {"enabled": bf16, "dtype": "bfloat16", "lower_precision_safe_modules": []},
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's CPU optimiser would have to be compiled.
        "timers": {"throughput": {"enabled": False}},  # That timer waits for the GPU twice a step.
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": engine.zero,
            "overlap_comm": overlaps or engine.zero == 3,  # ZeRO-3 also fetches parameters ahead with it.
            # ZeRO-1 keeps whole gradients anyway, and these two would make Python copy and slice each of them.
            "contiguous_gradients": engine.zero != 1 or engine.offload,
            "reduce_scatter": engine.zero != 1,
            "reduce_bucket_size": reduced_together,
            "allgather_bucket_size": bucket,
            "stage3_prefetch_bucket_size": bucket,
            "stage3_param_persistence_threshold": engine.shard_above,
            "offload_optimizer": offload,
        },
    }
