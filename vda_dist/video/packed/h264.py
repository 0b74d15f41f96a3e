"""Splitting and joining the NAL units of H.264 packets, as MP4 and Matroska store them. No picture is decoded."""

from collections.abc import Iterator

# Types of NAL unit
IDR_SLICE = 5
SLICES = (1, IDR_SLICE)
PARAMETER_SETS = (7, 8)

LENGTH_BYTES = 4


def has_usual_framing(extradata: bytes) -> bool:
    """Return whether the stream puts a length of `LENGTH_BYTES` before each NAL unit."""
    return len(extradata) > 4 and extradata[0] == 1 and extradata[4] & 3 == LENGTH_BYTES - 1


def nal_units(packet: bytes) -> Iterator[bytes]:
    """Yield the packet's NAL units. Raise `ValueError` if their lengths do not add up to the packet's."""
    start = 0
    while start < len(packet):
        length = int.from_bytes(packet[start : start + LENGTH_BYTES], "big")
        start += LENGTH_BYTES
        if not 0 < length <= len(packet) - start:
            raise ValueError("A NAL unit does not fit its packet.")
        yield packet[start : start + length]
        start += length


def joined(units: list[bytes]) -> bytes:
    """Return the packet that holds these NAL units."""
    return b"".join(len(unit).to_bytes(LENGTH_BYTES, "big") + unit for unit in units)


def type_of(unit: bytes) -> int:
    return unit[0] & 0x1F


def is_reference(packet: bytes) -> bool:
    """Return whether other pictures may be predicted from this one. If not, a decoder can do without it."""
    return any(type_of(unit) in SLICES and unit[0] & 0x60 for unit in nal_units(packet))
