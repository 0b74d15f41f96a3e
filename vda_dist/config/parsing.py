"""From gathered settings to a checked `Config`."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, TypeVar

from vda_dist.config.choices import with_batch_scale
from vda_dist.config.plain import assign, flatten, from_plain, validate
from vda_dist.config.presets import GROUPS, compose_presets, keys_of_experiment
from vda_dist.config.schema import Config
from vda_dist.config.values import VERBATIM_KEYS, FileKey, Settings, Typed, interpolated, read_value
from vda_dist.core.errors import UserError, suggest

T = TypeVar("T")


def parse_config(settings: Settings) -> Config:
    """The presets that `settings` choose, with the other settings on top of them."""
    values = preset_values(settings)
    own = {key: value for key, value in settings.items() if key not in GROUPS}
    _refuse_unknown(own, [*(flatten(values).keys() - {"method.name", "method._target_"}), *GROUPS])
    stated = {*own, *(key for name in experiments_of(settings) for key in keys_of_experiment(name))}
    return _with_batch_settled(from_plain(_filled(values, own)), stated)


def parse_section(schema: type[T], name: str, settings: Settings) -> T:
    """Keys that belong to one command, and so are no part of a run's config. They all start with `name`."""
    _refuse_unknown(settings, [f"{name}.{field}" for field in schema.__annotations__])
    return validate(schema, _filled({name: {}}, settings)[name], f"{name}.")


def preset_values(settings: Settings) -> dict[str, Any]:
    method, backbone = (_preset_name(settings, group) for group in ("method", "backbone"))
    return compose_presets(method, backbone, experiments_of(settings))


def experiments_of(settings: Settings) -> list[str]:
    value = read_value("experiment", settings.get("experiment"))
    names = [] if value is None else [str(name) for name in (value if isinstance(value, list) else [value])]
    if len(set(names)) < len(names):
        raise UserError(f"experiment=[{','.join(names)}] names a preset twice. Keep one.")
    return names


def _with_batch_settled(config: Config, stated: Collection[str]) -> Config:
    """Keep a batch or a rate that is among the `stated` keys from being scaled, and apply a scale that is given.

    Beside a stated batch, a scale is only a record, as it is in a run's own `config.yaml`.
    """
    if "train.lr" in stated and "cluster.scale_lr" not in stated:
        config = replace(config, cluster=replace(config.cluster, scale_lr=False))
    scale = config.cluster.batch_scale
    if "train.batch_size" in stated:
        return with_batch_scale(config, 1) if scale == "auto" else config
    return config if scale == "auto" else with_batch_scale(config, scale)


def _filled(values: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """`values` with `settings` in them. What an environment variable gives is read as if it had been typed."""
    for key, value in settings.items():
        assign(values, str(key), read_value(key, value))
    values = interpolated(values)
    for key, value in flatten(values).items():
        if key not in VERBATIM_KEYS and isinstance(value, str) and str(settings.get(key)).startswith("${oc.env:"):
            assign(values, key, read_value(key, Typed(value)))
    return values


def _preset_name(settings: Settings, group: str) -> str | None:
    if group in settings and not read_value(group, settings[group]):
        raise UserError(f"{group} is empty. Give a name, or leave the key out for the default.")
    name: str | None = interpolated({group: read_value(group, settings.get(group))})[group]
    return name


def _refuse_unknown(settings: Settings, known: Collection[str]) -> None:
    for key in settings:
        if key == "multirun" or key.startswith("table."):
            raise UserError("The settings are those of a multirun. Run them with `vda train --multirun`.")
        if key in known:
            continue
        where = f" in {key.file}" if isinstance(key, FileKey) else ""
        if inner := sorted(name for name in known if name.startswith(f"{key}.")):
            raise UserError(
                f"'{key}'{where} is a section. Set its keys, as in `{inner[0]}=VALUE` or `{inner[0]}: VALUE`."
            )
        hint = " Choose presets with lines such as `method: dann`." if key == "defaults" else suggest(key, known)
        raise UserError(f"Unknown key '{key}'{where}.{hint} See docs/configuration.md.")
