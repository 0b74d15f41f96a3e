"""The safetensors files in which a run keeps weights, with their checksums."""

import json
import re

import safetensors.torch
import torch

from vda_dist.core.checksums import KEY, TensorFile, header_bytes
from vda_dist.core.storage import Location
from vda_dist.models.weights import Weights, serialise

_ZEROED_BYTES = 64  # Learned values never end in this many zero bytes.
_MEASURED = re.compile(r".*\b(standardiser|prototypes)\.\w+")  # These are all zero until a stage has measured them.


def write_weights(file: Location, weights: Weights, metadata: dict[str, str] | None = None) -> None:
    TensorFile.of(serialise(weights, metadata)).write(file)


def serialise_in_chunks(weights: Weights) -> list[memoryview]:
    """Return what `serialise` does, as the header and then each tensor's own memory.

    The library would copy all the tensors, which takes seconds for a backbone. It is asked only for their order and
    for the names of their types.
    """
    stand_ins = {name: torch.zeros(1, dtype=tensor.dtype) for name, tensor in weights.items()}
    places = TensorFile.of(serialise(stand_ins)).places
    chunks = []
    offset = 0
    for name, place in places.items():
        tensor = weights[name].detach().cpu().contiguous()
        place.update(shape=list(tensor.shape), data_offsets=[offset, offset + tensor.nbytes])
        chunks.append(tensor.view(-1).view(torch.uint8).numpy().data)
        offset += tensor.nbytes
    return [memoryview(header_bytes(json.dumps(places, separators=(",", ":")))), *chunks]


def parse_weights(content: bytes) -> tuple[Weights, dict[str, str]]:
    """Return a file's tensors and metadata. It raises if the content is damaged, as `read_parsed` expects."""
    stored = TensorFile.checked(content)
    weights = safetensors.torch.load(content)
    if KEY not in stored.metadata and _ends_zeroed(stored, weights):
        raise ValueError("The end of the file has been zeroed.")
    return weights, stored.metadata


def _ends_zeroed(stored: TensorFile, weights: Weights) -> bool:
    """Return whether the zeros that end a file reach into learned values, as after a copy that was cut short."""
    last_first = sorted(stored.places, key=lambda name: stored.places[name]["data_offsets"], reverse=True)
    for name in last_first:
        start, end = stored.places[name]["data_offsets"]
        has_values = bool(weights[name].any())
        is_learned = name.endswith(".weight") or (has_values and _MEASURED.fullmatch(name))
        if is_learned and end - start >= _ZEROED_BYTES and not any(stored.data[end - _ZEROED_BYTES : end]):
            return True
        if has_values:
            break
    return False
