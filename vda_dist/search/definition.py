"""Turning the settings of `vda tune` into the methods and the spaces that are searched."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from vda_dist.config.nesting import flatten
from vda_dist.config.parsing import experiments_of, parse_config, parse_section
from vda_dist.config.plain import changed, identity, to_plain
from vda_dist.config.presets import keys_of_experiment
from vda_dist.config.schema import Config, SearchSettings
from vda_dist.config.settings import split_section
from vda_dist.config.stored import Resumed
from vda_dist.config.values import InheritedKey, Settings, Typed, interpolated, literal, read_value
from vda_dist.config.versions import current_method_name
from vda_dist.core.errors import UserError, suggest
from vda_dist.core.storage import Location
from vda_dist.search.space import Range, Space, Value, read_space, shipped_space
from vda_dist.search.stored import USUAL_TRIALS, StoredSearch, record_of_method, record_of_space

BASELINE = "baseline"
_BASELINE_OF_VERSION_1 = "source_only"
# The baseline takes no other `parts.*` key from the command. These switch no adaptation on.
_PARTS_OF_THE_BASELINE = ("parts.motion_version", "parts.refresh_centres", "parts.label_weight")
# A command that names no method searches the default, and these beside it where they can run.
_OPTIONAL_METHODS = ("sava", "hctransformer")
_TURNS_OF_THE_DEFAULT = 2  # Its trials cost little, so this many come before each trial of an optional method.
_COUNTS_FROM = 30


@dataclass(frozen=True)
class Search:
    """What `vda tune` tries.

    Attributes:
        defaults: Each method's config with the user's settings, the baseline's first.
        spaces: The search space of each method.
        turns: The order, over and over, in which the methods get the trials that are drawn.
        counts_from: The number of random validation videos from which the trial with the most right answers is chosen.
        optional: The methods that the user has not asked for, and which a new search may still leave out.
        kept: The stored values that a resumed search has taken in the place of defaults.
    """

    settings: SearchSettings
    validation: str | None
    defaults: dict[str, Config]
    spaces: dict[str, Space]
    turns: tuple[str, ...]
    counts_from: int
    optional: tuple[str, ...] = ()
    kept: dict[str, object] = field(default_factory=dict, compare=False)

    @property
    def baseline(self) -> Config:
        """The config of the trial that does not adapt. It has all the settings that the trials share."""
        return next(iter(self.defaults.values()))

    @property
    def trials(self) -> int:
        """The number of trials in all. An `auto` that no job has replaced means the usual number."""
        return USUAL_TRIALS if self.settings.trials == "auto" else self.settings.trials

    def with_optional(self, methods: Collection[str]) -> "Search":
        """Return the search in which these of the `optional` methods take part, and the others are left out."""
        left_out = set(self.optional) - set(methods)
        spaces = {method: space for method, space in self.spaces.items() if method not in left_out}
        turns = [method for method in self.turns if method not in left_out]
        return replace(
            self,
            defaults={method: config for method, config in self.defaults.items() if method not in left_out},
            spaces=spaces,
            turns=tuple(turns if len(spaces) > 1 else spaces),
            optional=(),
        )

    def changed(self, settings: Mapping[str, object]) -> "Search":
        """Return the search with other values for some dotted keys, in all of its trials."""
        return replace(self, defaults={method: changed(config, settings) for method, config in self.defaults.items()})

    def config(self, method: str, settings: Mapping[str, Value]) -> Config:
        """Return the config of a trial of `method` that differs from its defaults in `settings`."""
        return changed(self.defaults[method], settings)

    def fixed_candidates(self) -> list[tuple[str, dict[str, Value]]]:
        """Return the method and the settings of each trial that is not sampled.

        These are each method's defaults, and the baseline with each set of input streams that a method adds, so that
        the gain from a stream does not pass for a gain from adapting.
        """
        baseline_streams = tuple(self.baseline.parts.streams.items())
        all_streams = {tuple(config.parts.streams.items()) for config in self.defaults.values()}
        candidates: list[tuple[str, dict[str, Value]]] = [(method, {}) for method in self.defaults]
        for streams in sorted(all_streams - {(), baseline_streams}):
            candidates.append((self.baseline.method.name, {f"parts.{name}": weight for name, weight in streams}))
        return candidates[: self.trials]

    def identity(self) -> dict[str, Any]:
        """Return the settings that a resumed search takes over. Of these, only `validation` may change."""
        record: dict[str, Any] = {
            "search.methods": list(self.spaces),
            "search.turns": list(self.turns),
            "search.counts_from": self.counts_from,
            "search.rule": self.settings.rule,
            "validation": self.validation,
        }
        for method, config in self.defaults.items():
            record |= record_of_method(method, identity(config))
        for method, space in self.spaces.items():
            record |= record_of_space(method, space)
        return record


def parse_search(all_settings: Settings, stored: StoredSearch | None = None) -> Search:
    """Return the search that a command's settings ask for. The keys that they leave out are as in `stored`."""
    if stored:
        all_settings = _with_stored_search_keys(all_settings, stored)
    search_keys, given = split_section(all_settings, "search")
    validation = interpolated({"validation": read_value("validation", given.pop("validation", None))})["validation"]
    settings = _parse_search_keys(search_keys)
    if settings.methods and "method" in given:
        raise UserError("method and search.methods are both set. Keep one.")
    if stored and settings.trials == "auto":
        settings = replace(settings, trials=stored.trials)

    optional = () if stored else _optional_methods(settings, given)
    methods = list(dict.fromkeys(settings.methods or [parse_config(given).method.name, *optional]))
    if stored:
        methods = [current_method_name(method, stored.version) for method in methods]
    plain_configs = {method: parse_config(_shared_settings(given) | {"method": method}) for method in methods}
    if "streams" not in given and any("flow" in config.streams for config in plain_configs.values()):
        given["streams"] = ["rgb", "flow"]  # The gain from a stream must not pass for a method's.
    keys_by_method = {method: set(flatten(to_plain(config))) for method, config in plain_configs.items()}

    parsed = _parse_defaults(given, keys_by_method, stored)
    defaults = {method: resumed.config for method, resumed in parsed.items()}
    baseline = next(iter(defaults.values()))
    if settings.trials != "auto" and settings.trials < len(defaults):
        raise UserError(f"search.trials={settings.trials} is too few to try {', '.join(defaults)} once each. Raise it.")
    if settings.rule == "source_accuracy" and not baseline.train.validation_share:
        raise UserError("search.rule=source_accuracy needs held-out videos. Raise train.validation_share.")

    spaces = _spaces(settings.space, given, keys_by_method, stored)
    root = Location.parse(baseline.root) if baseline.root else None
    kept = {key: value for resumed in parsed.values() for key, value in resumed.kept.items()}
    validation = validation and str(Location.parse(validation, root))
    counts_from = stored.record["search.counts_from"] if stored else _COUNTS_FROM
    turns = _turns(methods, optional, stored)
    search = Search(settings, validation, defaults, spaces, turns, counts_from, optional, kept)
    _check_values(search)
    return search


def _optional_methods(settings: SearchSettings, given: Settings) -> tuple[str, ...]:
    """Return the methods that a new search tries beside the default. There are none if the command is about one method.

    That is so if it names a method, has one through `init` or an experiment, or gives `method.*` keys or a space. The
    default is also searched alone without RGB, and on a backbone that learns, where only its trials share the training.
    """
    keys = set(given).union(*map(keys_of_experiment, experiments_of(given)))
    if settings.methods or settings.space or any(key.partition(".")[0] == "method" for key in keys):
        return ()
    config = parse_config(given)
    if config.backbone.frozen is not True or "rgb" not in config.streams:
        return ()
    if settings.trials == "auto":
        return _OPTIONAL_METHODS
    return _OPTIONAL_METHODS[: settings.trials - 2]  # The baseline and the default need a trial each.


def _turns(methods: list[str], optional: tuple[str, ...], stored: StoredSearch | None) -> tuple[str, ...]:
    """Return the order in which the methods get trials. The methods that a user names get equally many."""
    if stored and methods == stored.record["search.methods"]:
        return tuple(stored.record["search.turns"])
    turns = []
    for method in optional:
        turns += [methods[0]] * _TURNS_OF_THE_DEFAULT + [method]
    return tuple(turns or methods)


def _with_stored_search_keys(settings: Settings, stored: StoredSearch) -> Settings:
    """Return `settings` with the stored methods, rule and validation videos, wherever they name none."""
    omitted = {key: literal(stored.record[key]) for key in ("search.rule", "validation")}
    stated = {key for key in settings if not isinstance(key, InheritedKey)}
    stated = stated.union(*map(keys_of_experiment, experiments_of(settings)))
    if not stated & {"method", "search.methods"}:
        omitted["search.methods"] = stored.record["search.methods"]
        settings = {  # The method that `init` has brought gives way too.
            key: value for key, value in settings.items() if key in stated or key.partition(".")[0] != "method"
        }
    return {**omitted, **settings}


def _parse_search_keys(search_keys: dict[str, object]) -> SearchSettings:
    """Parse the `search.*` keys. `search.methods` may be a single name, with no brackets."""
    methods = search_keys.get("search.methods")
    if isinstance(methods, str) and not methods.startswith("["):
        search_keys = search_keys | {"search.methods": Typed(f"[{methods}]")}
    return parse_section(SearchSettings, "search", search_keys)


def _shared_settings(given: Settings) -> dict[str, object]:
    """Return the settings that reach every trial, the baseline included."""
    return {
        key: value
        for key, value in given.items()
        if key.partition(".")[0] not in ("method", "parts") or key in _PARTS_OF_THE_BASELINE
    }


def _parse_defaults(
    given: Settings, keys_by_method: Mapping[str, Collection[str]], stored: StoredSearch | None
) -> dict[str, Resumed]:
    """Return the config that the trials of each method start from, the baseline's first."""

    def parse(method: str, settings: dict[str, object]) -> Resumed:
        settings = settings | {"method": method}
        return stored.settings_of(method).resume(settings) if stored else Resumed(parse_config(settings), kept={})

    baseline = _BASELINE_OF_VERSION_1 if stored and stored.version == 1 else BASELINE
    shared = _shared_settings(given)
    first = parse(baseline, shared)
    if first.config.backbone.frozen is True:  # The adapters are for a method that unfreezes the backbone itself.
        first = Resumed(changed(first.config, {"backbone.lora": None}), first.kept)

    parsed = {baseline: first}
    known = set[str]().union(*keys_by_method.values())
    for method, keys in keys_by_method.items():
        # A method takes the keys that it has. A key that none of them has is left for parsing to refuse.
        settings = {key: value for key, value in given.items() if key in keys or key not in known}
        if method == baseline:
            settings = shared | {key: value for key, value in settings.items() if not key.startswith("parts.")}
        parsed[method] = parse(method, settings)
    return parsed


def _spaces(
    file: str | None, given: Settings, keys_by_method: Mapping[str, Collection[str]], stored: StoredSearch | None
) -> dict[str, Space]:
    """Return each method's space: that of `file`, or else the stored or the shipped one, less the keys that are set."""
    custom = read_space(Location.parse(file)) if file else {}
    known = set[str]().union(*keys_by_method.values())
    stated = {key for key in given if not isinstance(key, InheritedKey)}
    for key in custom:
        if key not in known:
            raise UserError(f"{file}: no method of this search has the key '{key}'.{suggest(key, known)}")
        if key in stated:
            raise UserError(f"{key} is both set and searched in {file}. Keep one.")

    spaces = {}
    for method, keys in keys_by_method.items():
        space = custom or (stored.space_of(method) if stored else shipped_space(method))
        spaces[method] = {key: values for key, values in space.items() if key in keys and key not in stated}
    return spaces


def _check_values(search: Search) -> None:
    """Refuse a space in which a choice, or an end of a range, is not a valid value of its key."""
    for method, space in search.spaces.items():
        for key, values in space.items():
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                try:
                    search.config(method, {key: value})
                except UserError as error:
                    raise UserError(f"{search.settings.space or 'The search space'}: {error}") from error
