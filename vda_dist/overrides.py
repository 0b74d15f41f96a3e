"""From `key=value` arguments or a stored `config.yaml` to a checked `Config`."""

import difflib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from hydra.utils import get_class
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import TypeAdapter, ValidationError

from vda_dist.config import Config
from vda_dist.errors import UserError

CONFIGS = Path(__file__).parent / "configs"
_GROUPS = ("method", "backbone", "experiment")
# Hydra's grammar would trip over a space, a comma, a bracket or an accent in these.
_VERBATIM = (
    "source",
    "target",
    "test",
    "output",
    "cache",
    "backbone.weights",
    "masks.detector",
    "masks.label",
    "masks.boxes",
)

T = TypeVar("T")


def parse_overrides(arguments: Sequence[str]) -> Config:
    given: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or not value:
            raise UserError(f"Cannot read '{argument}': write a setting as key=value, with no space at the =.")
        given[key.lstrip("+")] = value
    verbatim = {key: given.pop(key) for key in _VERBATIM if key in given}
    groups = {group: given.pop(group) for group in _GROUPS if group in given}
    if groups.get("backbone", "timm") not in choices("backbone"):
        verbatim |= dict.fromkeys(("backbone.name", "backbone.architecture"), groups["backbone"])
        groups["backbone"] = "timm"
    for group, choice in groups.items():
        if choice not in choices(group):
            raise UserError(f"Unknown {group} '{choice}'. Choose from: {', '.join(choices(group))}.")

    known = flatten(_compose(groups)).keys() - {"method.name", "method._target_"}
    for key in given.keys() - known:
        raise UserError(f"Unknown key '{key}'.{suggest(key, [*known, *_GROUPS])} See docs/configuration.md.")
    values = _compose(groups | given)
    for key, value in verbatim.items():
        section, _, name = key.rpartition(".")
        (values[section] if section else values)[name] = None if value == "null" else value
    return from_plain(values)


def from_plain(values: Mapping[str, Any]) -> Config:
    """The method's class is looked up by its name, so a stored config never says what to import."""
    settings = {key: value for key, value in values["method"].items() if key != "_target_"}
    if settings["name"] not in choices("method"):
        raise UserError(f"This release has no method '{settings['name']}'. Upgrade vda_dist.")
    method_class = get_class(_compose({"method": settings["name"]})["method"]["_target_"])
    return _validate(Config, {**values, "method": _validate(method_class, settings, "method.")})


def to_plain(config: Config) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(asdict(config)))
    return plain


def to_yaml(config: Config) -> bytes:
    return yaml.safe_dump(to_plain(config), sort_keys=False, allow_unicode=True).encode()


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def _compose(overrides: Mapping[str, str]) -> dict[str, Any]:
    ConfigStore.instance().store("vda_dist_schema", asdict(Config()) | {"method": {}})
    arguments = [f"{key}={value}" for key, value in overrides.items()]
    try:
        with initialize_config_dir(str(CONFIGS), version_base="1.3"):
            values: Any = OmegaConf.to_container(compose("config", arguments), resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        culprit = getattr(error, "override", " ".join(arguments))
        raise UserError(f"Cannot read '{culprit}': {str(error).splitlines()[0]}") from error
    return dict(values)


def _validate(schema: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    try:
        return TypeAdapter(schema).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(map(str, first["loc"][:2]))
        raise UserError(f"{key}={first['input']} is not allowed. {first['msg']}.") from error
