"""Parsing sizes such as 20GB."""

import re

from pydantic import ByteSize, TypeAdapter

from vda_dist.core.errors import UserError


def parse_size(size: str | int, key: str) -> int:
    """Return the bytes of a size such as 500MB. `key` names the setting in the error."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]i?)?b?", str(size).strip().lower())
    if not match:
        raise UserError(f"{key}: '{size}' is not a size. Write one such as 500MB, 20GB or 1.5TB.")
    number, prefix = match.groups("")
    return int(TypeAdapter(ByteSize).validate_python(f"{number}{prefix}b"))
