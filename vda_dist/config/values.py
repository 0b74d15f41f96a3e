"""One setting's value, from the text that a user typed to what it means."""

import os
import re
from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from vda_dist.config.schema import MAX_DOMAINS, without_credentials
from vda_dist.core.errors import UserError

# These are taken as typed. Hydra's grammar would trip over a space, a comma, a bracket or an accent in them.
VERBATIM_KEYS = (
    *("source", "target", "target_labels", "test", "validation", "init", "output", "cache", "root"),
    *("classes", "target_classes"),
    *(f"lists.{role}{part}" for role in ("source", "target", "target_labels", "test") for part in ("", "_split")),
    *("method", "backbone", "backbone.weights", "masks.detector", "masks.label", "masks.boxes"),
    *("flow.weights", "flow.raft_weights"),
    *("metrics.discovery", "search.space", "bench.trace", "tracking.uri", "tracking.experiment"),
)
# These take one path, or a list of them.
SEVERAL_PATHS = ("source", "target", "target_labels", "lists.source", "lists.target", "lists.target_labels")


class Typed(str):
    """A value as it is typed on the command line, which has yet to be read. Any other value is as YAML gives it."""


class Settled(str):
    """The `init` of a run's stored settings, which already hold all that the run took over from it."""


class InheritedKey(str):
    """A key that only the run of `init` has set."""


class FileKey(str):
    """A key that remembers its file, so that a message can name it."""

    file: str

    def __new__(cls, key: str, file: str) -> "FileKey":
        made = super().__new__(cls, key)
        made.file = file
        return made


Settings = Mapping[str, object]  # The keys are dotted.
# Settings that come from a run's `config.yaml` list all of that file's keys under this name. They hold only the values
# that differ from the defaults, but the file has given the others too.
KEYS_OF_A_RUN = "keys of a run"


def read_value(key: str, value: object) -> Any:
    """What `value` means for `key`. Its interpolations are left for `interpolated`."""
    if key == "tracking.uri":  # Before any message can repeat it
        without_credentials(str(value))
    if value == "???":
        raise UserError(f"{key} is still ???, which marks a value that is missing. Give it one.")
    if key in ("method", "backbone") and "," in str(value):
        raise UserError(f"{key}={value} is several values. Try each with `vda train --multirun`.")
    if isinstance(value, Typed):
        if key in SEVERAL_PATHS and value.startswith("[") and value.endswith("]") and not os.path.exists(value):
            return read_value(key, literal(bracketed(value)))
        if key in VERBATIM_KEYS:
            return None if value == "null" else literal(str(value))
        if (override := read_override(key, value)).is_sweep_override():
            raise UserError(
                f"{key}={value} is several values. Write a number with a decimal point and a list as [a,b], or try "
                "each value with `vda train --multirun`."
            )
        return override.value()
    if key == "classes" and isinstance(value, list):
        return [[_text(key, name) for name in (each if isinstance(each, list) else (each, each))] for each in value]
    if key in SEVERAL_PATHS and isinstance(value, list) and not (all(value) and 0 < len(value) <= MAX_DOMAINS):
        raise UserError(f"{key} needs from 1 to {MAX_DOMAINS} paths, and none may be empty. Write it as [a,b].")
    if key in ("target_classes", *SEVERAL_PATHS) and isinstance(value, list):
        return [_text(key, name) for name in value]
    return _text(key, value) if key in VERBATIM_KEYS and value is not None else value


def split_brackets(text: str) -> list[str]:
    """The parts of `[a, b]`, with their spaces and quotes. One that has a comma is written in quotes."""
    return re.findall(r"""\s*'[^']*'\s*(?=,|$)|\s*"[^"]*"\s*(?=,|$)|[^,]+""", text[1:-1])


def bracketed(text: str) -> list[str]:
    """The paths in `[a, b]`."""
    return [re.sub(r"""^(['"])(.*)\1$""", r"\2", part.strip()) for part in split_brackets(text)]


def read_override(key: str, text: str) -> Override:
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException as error:
        raise UserError(f"Cannot read '{key}={text}': {str(error).splitlines()[0]}") from error


def literal(value: Any) -> Any:
    """`value` with every `${` escaped, so that `interpolated` gives it back as it is."""
    if isinstance(value, list):
        return [literal(each) for each in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def interpolated(values: dict[str, Any]) -> dict[str, Any]:
    """Nested values with OmegaConf's interpolations filled in, such as `${seed}` and `${oc.env:HOME}`."""
    if "${" not in str(values):
        return values
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(values), resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot read {error.full_key}: {str(error).splitlines()[0]}") from error
    return dict(resolved)


def _text(key: str, value: object) -> str:
    """YAML reads 007 as a number and NO as false, and then the name that was meant is lost."""
    if not isinstance(value, str):
        raise UserError(f"{key} needs text, and has the value {value}. Give one name, in quotes.")
    return value
