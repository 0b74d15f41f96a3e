"""Addressing nested values by dotted keys, such as `train.lr`."""

from collections.abc import Mapping
from typing import Any


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested values by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def assign(values: dict[str, Any], key: str, value: object) -> None:
    """Set a dotted key in nested values. Its sections must exist."""
    *sections, name = key.split(".")
    for section in sections:
        values = values[section]
    values[name] = value
