"""One stage's DeepSpeed engine, and its state in a form that is the same for any ZeRO stage and number of workers."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.core.distributed import DistributedContext
from vda_dist.data.batch import Batch
from vda_dist.methods.base import Network, Outcome, Stage
from vda_dist.models.weights import Weights
from vda_dist.training.engine_settings import EngineSettings, build_optimizer, deepspeed_config, state_keys
from vda_dist.training.learner import Learner, compile_layers, recompute_activations, set_learners
from vda_dist.training.written_state import WrittenState, is_sharded


class Engine:
    """Trains one stage. It takes `network` over: ZeRO-3 empties its parameters, so read them with `weights`."""

    def __init__(
        self, network: Network, stage: Stage[Any], settings: EngineSettings, context: DistributedContext
    ) -> None:
        self._deepspeed = _import_deepspeed(context)
        self._network = network
        self._after_step = stage.after_step
        self._context = context
        self._train = settings.train
        is_on_gpus = context.device.type == "cuda" and context.world_size > 1
        self._gathers_on_another_stream = is_on_gpus and settings.engine.zero == 3
        set_learners(network, stage)
        network.to(context.device)
        self._parameters = {
            name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad
        }
        if settings.engine.compile:
            compile_layers(network)
        if settings.engine.recompute:
            recompute_activations(network)
        self._optimizer = build_optimizer(network, settings)
        self._base_rates = [group["lr"] for group in self._optimizer.param_groups]
        parameter_count = sum(parameter.numel() for parameter in self._parameters.values())
        self._plain_linear = F.linear
        self._engine, *_ = self._deepspeed.initialize(
            model=Learner(network, stage, shards_layers=settings.engine.zero == 3),
            optimizer=self._optimizer,
            config=deepspeed_config(settings, context, parameter_count),
            dist_init_required=False,
        )
        self._written = WrittenState(network, context)

    def set_rate(self, factor: float) -> None:
        """Set each parameter group's learning rate to `factor` times its base rate."""
        for group, rate in zip(self._optimizer.param_groups, self._base_rates, strict=True):
            group["lr"] = rate * factor

    def train_step(self, batch: Batch) -> Outcome:
        """Learn from one micro-batch. The weights move after every `train.accumulation` calls."""
        updates = self._engine.is_gradient_accumulation_boundary()
        outcome = self._forward_backward_step(batch)
        if updates:
            if self._after_step:
                with torch.no_grad(), self._gathered(*self._network.parameters()):
                    self._after_step(self._network)
                if self._engine.zero_optimization_stage():  # ZeRO's copy of what learns would undo a write to that.
                    self._engine.optimizer.refresh_fp32_params()
            self._written.after_update()
        return outcome

    def weights(self) -> Weights:
        """Return a copy of the whole network's parameters and buffers, on the CPU. Every rank must call this."""
        self._written.reconcile()
        gathered = {}
        for name, tensor in self._network.state_dict(keep_vars=True).items():
            learns = isinstance(tensor, nn.Parameter) and tensor.requires_grad
            full = self._deepspeed.utils.safe_get_full_fp32_param(tensor) if learns else None
            with self._gathered(tensor) if full is None else nullcontext():
                gathered[name] = (tensor if full is None else full).detach().to("cpu", copy=True)
        return gathered

    def optimizer_state(self) -> Weights:
        """Return the optimiser's state as whole tensors. Every rank must call this, and only the first gets them."""
        self._link_state()
        state = {}
        for name, parameter in self._parameters.items():
            for key in state_keys(self._train):
                full = self._deepspeed.utils.safe_get_full_optimizer_state(parameter, key)
                if self._context.is_main:
                    value = self._optimizer.state[parameter][key] if full is None else full
                    state[f"{key}/{name}"] = value.detach().to("cpu", copy=True)
        return state

    def restore_optimizer(self, state: Weights, steps_taken: int, any_batch: Batch) -> None:
        """Restore the `state` that `optimizer_state` returned after `steps_taken` steps of this stage."""
        # The optimiser's state exists only after a step. A step at a rate of zero leaves the parameters alone.
        self.set_rate(0.0)
        with self._written.undone():
            for _ in range(self._train.accumulation):
                self._forward_backward_step(any_batch)
        self._link_state()
        for name, parameter in self._parameters.items():
            for key in state_keys(self._train):
                self._set_state(parameter, key, state[f"{key}/{name}"].to(self._context.device))
        for entry in self._optimizer.state.values():
            if "step" in entry:
                entry["step"].fill_(steps_taken)

    def close(self) -> None:
        self._engine.destroy()
        F.linear = self._plain_linear  # ZeRO-3 replaces it for the whole process, which may be the caller's own.

    def _forward_backward_step(self, batch: Batch) -> Outcome:
        try:
            total, outcome = self._engine(batch)
        except RuntimeError as error:
            if self._engine.zero_optimization_stage() == 3:
                error.add_note(
                    "Under ZeRO-3 a backbone's parameter is empty outside its layer. Read it in a stage's `after_step`."
                )
            raise
        # The losses are parts of a global mean, and DeepSpeed averages gradients where these need a sum.
        self._engine.backward(total * (self._context.world_size * self._train.accumulation))
        is_whole = self._engine.zero_optimization_stage() == 0 and self._engine.is_gradient_accumulation_boundary()
        if is_whole and self._train.max_grad_norm:
            nn.utils.clip_grad_norm_(self._parameters.values(), self._train.max_grad_norm)
        self._engine.step()
        if self._gathers_on_another_stream:
            # That stream does not wait for the optimiser, and could gather the weights from before this update.
            torch.cuda.current_stream().synchronize()
        assert isinstance(outcome, Outcome)
        return outcome

    def _gathered(self, *tensors: Tensor) -> AbstractContextManager[object]:
        """Return a context in which those of `tensors` that ZeRO-3 has sharded are whole. Writes to them are kept."""
        sharded = [tensor for tensor in tensors if is_sharded(tensor)]
        return self._deepspeed.zero.GatheredParameters(sharded, modifier_rank=0) if sharded else nullcontext()

    def _link_state(self) -> None:
        """Link the optimiser's state to the parameters again.

        ZeRO-1 and ZeRO-2 link them as soon as the first parameter group has stepped, and so miss the second group.
        """
        if self._engine.zero_optimization_stage() in (1, 2):
            self._engine.optimizer._relink_hp_params_optimizer_state()

    def _set_state(self, parameter: Any, key: str, value: Tensor) -> None:
        if is_sharded(parameter):  # ZeRO-3, whose setter for whole tensors forgets the padding.
            shard_size = parameter.ds_tensor.numel()
            padding = shard_size * self._context.world_size - value.numel()
            shards = F.pad(value.flatten(), (0, padding)).view(-1, shard_size)
            self._deepspeed.utils.safe_set_local_optimizer_state(parameter, shards[self._context.rank], key)
        elif hasattr(parameter, "_hp_mapping"):  # ZeRO-1 and ZeRO-2
            self._deepspeed.utils.safe_set_full_optimizer_state(parameter, value, key)
        else:
            self._optimizer.state[parameter][key].copy_(value)


def _import_deepspeed(context: DistributedContext) -> Any:
    """Import and initialise DeepSpeed for this rank. It picks its accelerator on import, and its GPU by LOCAL_RANK."""
    os.environ["DS_ACCELERATOR"] = context.device.type
    os.environ["LOCAL_RANK"] = str(context.device.index or 0)
    logging.getLogger("DeepSpeed").addFilter(_is_warning)
    # DeepSpeed itself calls deprecated functions, and a barrier that names no GPU.
    warnings.filterwarnings("ignore", r"barrier\(\): using the device under current context", UserWarning)
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    # ZeRO lays the parameters out in buffers of its own, so cuDNN has to copy those of a GRU at each call.
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk", UserWarning)
    with _hidden("mlflow"):  # Only DeepSpeed's autotuner uses it, and it would take over a second to import.
        import deepspeed

    if context.device.type == "cpu":
        # Otherwise the first start compiles a shared-memory operator, which takes a minute and a compiler.
        deepspeed.ops.__compatible_ops__ = {}
    deepspeed.init_distributed(dist_backend=torch.distributed.get_backend(), auto_mpi_discovery=False)
    return deepspeed


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Make importing `module` fail during the block, unless it has been imported already."""
    if module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING and "untested optimizer" not in record.getMessage()
