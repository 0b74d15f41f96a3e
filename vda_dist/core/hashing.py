"""Stable hashes of settings and data."""

import hashlib
import json


def digest(*parts: object) -> str:
    """Return 32 hexadecimal digits that change when any of the JSON-compatible `parts` does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
