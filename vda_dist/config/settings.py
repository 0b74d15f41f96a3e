"""Gathering settings from the command line, from Python and from `--config` files."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from vda_dist.config.nesting import flatten
from vda_dist.config.parsing import experiments_of, preset_values
from vda_dist.config.places import moved_with
from vda_dist.config.presets import choices, compose_presets
from vda_dist.config.schema import Config
from vda_dist.config.values import KEYS_OF_A_RUN, SEVERAL_PATHS, FileKey, Settings, Settled, Typed, literal
from vda_dist.config.versions import KEY as VERSION_KEY
from vda_dist.config.versions import migrated, version_of
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location, PathLike
from vda_dist.core.text import read_text

MULTIRUN = "multirun"  # Its value stays nested, as config/sweep.py reads it.
TABLE = "table"
_NO_NAME = 'in "<unicode string>",'  # How YAML's errors name a text that is not from a file
_NAMED = ("method", "backbone")
_SECTIONS = {key.partition(".")[0] for key in flatten(asdict(Config())) if "." in key}
_SECTIONS |= {"search", "bench", MULTIRUN, TABLE}


def from_arguments(arguments: Sequence[str]) -> dict[str, object]:
    """The settings of `key=value` arguments."""
    pairs = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or not value:
            raise UserError(
                f"Cannot read '{argument.partition('://')[0]}': write a setting as key=value, with no space at the =."
            )
        pairs.append((key.lstrip("+"), Typed(value)))
    return without_repeats(pairs)


def from_python(*mappings: Mapping[str, object]) -> dict[str, object]:
    """The settings of nested or dotted dictionaries. A value means what it would on the command line."""
    pairs = (pair for mapping in mappings for pair in dotted(mapping))
    settings = without_repeats((key, value if key == MULTIRUN else _python_value(key, value)) for key, value in pairs)
    # As on the command line, a dotted `backbone.name` is only what results call the backbone.
    return named_presets(settings, [g for g in _NAMED if any(isinstance(each.get(g), Mapping) for each in mappings)])


def from_file(file: Location) -> dict[str, object]:
    """The settings of a YAML file, whose keys are nested or dotted."""
    content = read_yaml(file, "train.lr: 0.01")
    try:
        if _is_of_a_run(content):
            is_in_place = (file.parent / "inputs.json").is_file() and file.name == "config.yaml"
            if is_in_place:  # It may have been moved.
                content = moved_with(content, file.parent) | {"output": str(file.parent)}
            return _of_a_run(content)
        version_of(content)
        given = ((FileKey(key, str(file)), value) for key, value in dotted(content) if key != VERSION_KEY)
        return named_presets(without_repeats(given))
    except UserError as error:
        raise UserError(f"{file}: {error}") from error


def from_files(files: Iterable[PathLike]) -> dict[str, object]:
    return layered(*(from_file(Location.parse(file)) for file in files))


def layered(*layers: Settings) -> dict[str, object]:
    """Later layers win, but their experiments and their multirun's axes are added to the earlier ones.

    A layer that chooses another method or backbone than an earlier one did also drops that one's own keys.
    """
    settings: dict[str, Any] = {}
    for layer in layers:
        for group in _NAMED:
            chosen, earlier = _choice(layer, group), _choice(settings, group)
            if earlier and (chosen not in (None, earlier) or (group == "method" and layer.get("search.methods"))):
                settings = {key: value for key, value in settings.items() if key.partition(".")[0] != group}
        joined: dict[str, object] = {}
        if (earlier_ones := experiments_of(settings)) and (later := experiments_of(layer)):
            joined["experiment"] = [*(name for name in earlier_ones if name not in later), *later]
        if isinstance(axes := layer.get(MULTIRUN), Mapping) and isinstance(settings.get(MULTIRUN), Mapping):
            joined[MULTIRUN] = {**settings[MULTIRUN], **axes}
        settings = {**settings, **layer, **joined}
    return settings


def named_presets(settings: dict[str, object], groups: Sequence[str] = _NAMED) -> dict[str, object]:
    """`method.name` and `backbone.name` choose that preset, unless the key `method` or `backbone` already does."""
    settings = dict(settings)
    for group in (group for group in groups if f"{group}.name" in settings and group not in settings):
        has_no_preset = group == "backbone" and settings["backbone.name"] not in choices(group)
        if has_no_preset and settings.keys() & {"backbone.family", "backbone.architecture"}:
            settings[group] = "timm"  # The preset that sets nothing else
        else:
            settings[group] = settings.pop(f"{group}.name")
    return settings


def split_section(settings: Settings, name: str) -> tuple[dict[str, object], dict[str, object]]:
    """The settings whose keys start with `name` and a dot, and all the others."""
    own = {key: value for key, value in settings.items() if key.startswith(f"{name}.")}
    return own, {key: value for key, value in settings.items() if key not in own}


def without_repeats(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    settings = {}
    for key, value in pairs:
        if key in settings:
            several = " To apply several presets in order, write experiment=[a,b]." if key == "experiment" else ""
            raise UserError(f"{key} is given twice. Keep one.{several}")
        settings[key] = value
    return settings


def dotted(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each value under its dotted key. A section that is empty, as when its lines are commented out, gives none."""
    for name, value in values.items():
        if isinstance(value, Mapping) and f"{prefix}{name}" != MULTIRUN:
            yield from dotted(value, f"{prefix}{name}.")
        elif value is not None or f"{prefix}{name}" not in _SECTIONS:
            yield f"{prefix}{name}", value


def read_yaml(file: Location, example: str) -> dict[Any, Any]:
    """A YAML file of keys. OmegaConf's loader reads 1e-3 as a number, and refuses a key that is written twice."""
    try:
        content = OmegaConf.to_container(OmegaConf.create(read_text(file)))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise UserError(
            f"{file} is not a YAML file of keys: {' '.join(str(error).replace(_NO_NAME, 'at').split())}"
        ) from error
    if not isinstance(content, dict) or not content or any("=" in str(k) and v is None for k, v in content.items()):
        raise UserError(f"{file} names no key. Write lines such as `{example}`.")
    return content


def _is_of_a_run(content: dict[Any, Any]) -> bool:
    method, backbone = (section if isinstance(section := content.get(name), dict) else {} for name in _NAMED)
    return "name" in method and {"name", "family", "views"} <= backbone.keys()


def _of_a_run(content: dict[str, Any]) -> dict[str, object]:
    """A run's `config.yaml` has every key. It is read as its presets and what differs from them.

    So a later `method=` or `backbone=` brings its own defaults, and a search is still free to vary the rest.
    """
    values = {"cluster.batch_scale": 1} | flatten(migrated(content))  # A run from before that key scaled nothing.
    backbone = values["backbone.name"]
    is_preset = backbone and backbone in (*choices("backbone"), values.get("backbone.architecture"))
    presets = {"method": values.pop("method.name", None), "backbone": backbone if is_preset else "timm"}
    usual = flatten(preset_values(presets)) | {"masks.key_frames": values.get("sampling.clips")}  # As in config.yaml
    own = {key: literal(value) for key, value in values.items() if key not in usual or usual[key] != value}
    return presets | own | {KEYS_OF_A_RUN: tuple(values)} | ({"init": Settled(own["init"])} if own.get("init") else {})


def _choice(layer: Settings, group: str) -> object:
    """The method or backbone that a layer names, by its key or through an experiment, if it names one."""
    if group in layer:
        return layer[group]
    chosen, usual = (compose_presets(None, None, names)[group]["name"] for names in (experiments_of(layer), ()))
    return chosen if chosen != usual else None


def _python_value(key: str, value: object) -> object:
    if key.startswith(f"{TABLE}.") and not isinstance(value, str):
        return value
    if isinstance(value, os.PathLike):
        return literal(os.fspath(value))
    if key in SEVERAL_PATHS and isinstance(value, list | tuple):
        return literal([str(each) for each in value])
    if key in ("classes", "target_classes", "class_descriptions") and isinstance(value, list | tuple):
        return literal([list(each) if isinstance(each, list | tuple) else str(each) for each in value])
    return Typed(_as_typed(value))


def _as_typed(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_typed, value))}]"
    return "null" if value is None else str(value)
