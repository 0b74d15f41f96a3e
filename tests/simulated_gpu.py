"""A GPU that is not there. Its tensors compute on the CPU, call their device cuda:0, and refuse what CUDA refuses.

- CUDA refuses to mix its tensors with the CPU's, to turn them into arrays, to multiply matrices of whole numbers, and
  to use the CPU's random generators.
- cuDNN passes no gradient through a recurrent layer in evaluation mode. A recurrent layer under autocast is refused
  too, because it would compute in fp16.
- Autocast refuses `binary_cross_entropy`.
- NCCL cannot reduce a type such as `bool`, and a pickled GPU tensor must not be sent to other ranks.
"""

import io
import pickle
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vda_dist.core.distributed import DistributedContext
from vda_dist.training.engine_settings import build_optimizer, trains_in_bf16
from vda_dist.training.learner import Learner, set_learners

GPU = torch.device("cuda", 0)
# These take tensors of two devices.
_ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "new_tensor", "is_set_to", "__deepcopy__"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot", "addmm", "einsum", "linear"}
_RECURRENT = {"gru", "lstm", "rnn_tanh", "rnn_relu"}
_TYPES_OF_NCCL = {torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.uint8}


class Refused(RuntimeError):
    """A real GPU would raise here, or silently do something else than the CPU does."""


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.layout == torch.strided and getattr(tensor.untyped_storage(), "is_on_gpu", False)


def _tensors_in(values):
    """Return the tensors in nested lists, tuples and dicts. Torch's `tree_leaves` is too slow to run for every call."""
    if isinstance(values, Tensor):
        return [values]
    if isinstance(values, dict):
        return _tensors_in(list(values.values()))
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _tensors_in(value)]
    return []


def _placed(result, on_gpu):
    for tensor in _tensors_in(result) if on_gpu else ():
        tensor.untyped_storage().is_on_gpu = True
    return result


def _moved(tensor, on_gpu):
    return tensor if is_on_gpu(tensor) == on_gpu else _placed(tensor.clone(), on_gpu)


def _check_devices(name, args, tensors):
    if name in ("__getitem__", "__setitem__") and is_on_gpu(args[0]):
        # An index may be on the CPU. So may a value that is written to a plain slice.
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        is_plain = not any(isinstance(part, Tensor | np.ndarray | list) for part in index)
        tensors = [args[0], *([] if is_plain else _tensors_in(args[2:]))]
    elif name == "__setitem__":
        tensors = [args[0], *_tensors_in(args[1])]
    on_the_cpu = [tensor for tensor in tensors if tensor.dim() and not is_on_gpu(tensor)]
    if name not in _ACROSS_DEVICES and on_the_cpu and any(map(is_on_gpu, tensors)):
        raise Refused(f"{name} was given tensors on both cuda:0 and the CPU.")


def _check_kernel(func, name, args, kwargs, tensors):
    autocasts = torch.is_autocast_enabled("cpu")
    if name in ("numpy", "__array__"):
        raise Refused("A tensor on the GPU cannot become an array.")
    if name in _PRODUCTS and not tensors[0].is_floating_point():
        raise Refused("CUDA has no matrix product of whole numbers.")
    if func is F.binary_cross_entropy and autocasts:
        raise Refused("CUDA's autocast refuses binary_cross_entropy.")
    if name in _RECURRENT and autocasts:
        raise Refused("Under autocast cuDNN's recurrent layers compute in fp16, and small gradients vanish.")
    if name in _RECURRENT and not args[6] and torch.is_grad_enabled() and any(t.requires_grad for t in tensors):
        raise Refused("cuDNN passes no gradient back through a recurrent layer in evaluation mode.")


class _Cuda(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        tensors = _tensors_in((args, kwargs))
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cuda", "is_cpu") and is_on_gpu(args[0]):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
        if name == "_parse_to":
            return func(*args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name == "cpu":
            return _moved(args[0], on_gpu=False)
        if name in ("to", "type_as"):
            return self._to(*args, **kwargs)

        kwargs.pop("pin_memory", None)
        if (device := kwargs.get("device")) is not None and torch.device(device).type != "meta":
            on_gpu = torch.device(device).type == "cuda"
            result = func(*args, **kwargs | {"device": "cpu"})
            result = _moved(result, on_gpu) if name in ("as_tensor", "asarray") else _placed(result, on_gpu)
        else:
            on_gpu = any(map(is_on_gpu, tensors))
            if on_gpu:
                _check_devices(name, args, tensors)
                _check_kernel(func, name, args, kwargs, tensors)
            result = _placed(func(*args, **kwargs), on_gpu and name != "copy_")
        if on_gpu and kwargs.get("generator") is not None:
            raise Refused("A generator of the CPU cannot draw numbers on the GPU.")
        return result

    @staticmethod
    def _to(tensor, *args, copy=False, **kwargs):
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            on_gpu = is_on_gpu(args[0])
        else:
            on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        copies = copy or on_gpu != is_on_gpu(tensor)
        memory_format = memory_format or torch.preserve_format
        return _placed(tensor.to(dtype or tensor.dtype, copy=copies, memory_format=memory_format), on_gpu)


class _Autocast(torch.autocast):
    """The CPU's autocast stands in for CUDA's."""

    def __init__(self, device_type, *args, **kwargs):
        super().__init__("cpu", *args, **kwargs)


class _ForAnotherRank(pickle.Pickler):
    def persistent_id(self, value):
        if isinstance(value, Tensor) and is_on_gpu(value):
            raise Refused("A pickled tensor would arrive on its sender's GPU, and not on the receiver's.")


class NcclContext(DistributedContext):
    """One rank, whose collectives check what NCCL would be given between several."""

    def gather(self, value):
        _ForAnotherRank(io.BytesIO()).dump(value)
        return super().gather(value)

    def broadcast(self, value):
        _ForAnotherRank(io.BytesIO()).dump(value)
        return super().broadcast(value)

    def _all_reduce(self, tensor, operation):
        if tensor.dtype not in _TYPES_OF_NCCL:
            raise Refused(f"NCCL does not reduce {tensor.dtype} as gloo does.")
        return super()._all_reduce(tensor, operation)


class PlainEngine:
    """Takes DeepSpeed's place, which needs a real driver. It prepares and calls the network as `Engine` does."""

    def __init__(self, network, stage, settings, context):
        set_learners(network, stage)
        self._network = network.to(context.device)
        self._stage = stage
        self._learner = Learner(network, stage, shards_layers=False)
        self._parameters = [p for group in build_optimizer(network, settings).param_groups for p in group["params"]]
        self._in_bf16 = trains_in_bf16(settings.engine, context.device)

    def set_rate(self, factor):
        pass

    def train_step(self, batch):
        with torch.autocast("cuda", torch.bfloat16, self._in_bf16):
            total, outcome = self._learner(batch)
        gradients = torch.autograd.grad(total, self._parameters)
        with torch.no_grad():
            torch._foreach_add_(self._parameters, gradients, alpha=-1e-3)
            if self._stage.after_step:
                self._stage.after_step(self._network)
        return outcome

    def weights(self):
        return {name: tensor.to("cpu", copy=True) for name, tensor in self._network.state_dict().items()}

    def close(self):
        pass


@contextmanager
def simulated_gpu():
    """Within the block, and in the threads that it starts, cuda:0 is an H100 with bf16."""
    run_thread = threading.Thread.run

    def run_with_the_gpu(thread):
        with _Cuda():
            run_thread(thread)

    driver = {"is_bf16_supported": True, "get_device_capability": (9, 0), "get_device_name": "Simulated"}
    driver |= {"max_memory_allocated": 0, "mem_get_info": (80e9, 80e9), "manual_seed": None, "empty_cache": None}
    driver |= {"is_available": True}
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in driver.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr("vda_dist.training.trainer.Engine", PlainEngine)
        patch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda _: None)
        patch.setattr(torch, "autocast", _Autocast)
        patch.setattr(threading.Thread, "run", run_with_the_gpu)
        with _Cuda():
            yield NcclContext(device=GPU)
