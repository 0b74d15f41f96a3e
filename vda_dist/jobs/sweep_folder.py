"""The folder of a multirun: which stored run each combination continues, or where a new one goes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vda_dist.config.plain import identity
from vda_dist.config.schema import Config
from vda_dist.config.stored import AUTOMATIC_KEYS, Resumed, StoredSettings
from vda_dist.config.sweep import Combination, describe
from vda_dist.core.checksums import is_intact, read_record, write_record
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.runs.folder import RunFolder

_MAX_NAME_LENGTH = 100
Labels = Mapping[str, str]


@dataclass(frozen=True)
class PlacedRun:
    """A combination whose config names the run's own folder, and the stored values that it has taken."""

    combination: Combination
    config: Config
    kept: dict[str, object]


class SweepFolder:
    """The runs that earlier sweeps have left in a folder, and the labels that they had in those sweeps."""

    def __init__(self, location: Location, listen: Listener) -> None:
        location.check_writable("output")
        self.location = location
        self.table_file = location / "table.csv"
        self._manifest = location / "multirun.json"
        if location.names() and not self._manifest.is_file():
            raise UserError(f"output: {location} holds files that are not a multirun's. Choose a new folder.")
        # Without the labels a run is still found by its folder's name or its settings, so damaged ones are dropped.
        self._labels = _read_labels(self._manifest) if is_intact(self._manifest, _read_labels, listen) else {}

        runs = [RunFolder(location / name) for name in location.names() if (location / name / "config.yaml").is_file()]
        self._stored = {run.location.name: run.stored_settings() for run in runs}
        # A run is also found if its inputs were moved or copied together with the folder.
        self._names_by_identity = {
            _identity_key(run.config(even_if_copied)): run.location.name
            for even_if_copied in (True, False)
            for run in runs
        }
        self._names_by_row = defaultdict(list)
        for name in self._stored:
            if name in self._labels:
                self._names_by_row[_row_of(self._labels[name])].append(name)
        self._stored_if_copied = {run.location.name: run.stored_settings(even_if_copied=True) for run in runs}
        automatic = {tuple(stored.values[key] for key in AUTOMATIC_KEYS) for stored in self._stored.values()}
        self._automatic = [StoredSettings(dict(zip(AUTOMATIC_KEYS, row, strict=True))) for row in sorted(automatic)]

    def place(self, combination: Combination) -> PlacedRun:
        """Give a combination the folder that already holds its settings, whatever sweep made it, or else a new one."""
        try:
            resumed = self._resume_in_its_row(combination) or self._resume_elsewhere(combination)
            key = _identity_key(with_absolute_paths(resumed.config))
        except UserError as error:
            raise UserError(f"{describe(combination.labels)}: {error}") from error
        if key not in self._names_by_identity:
            name = _run_name(combination.labels)
            is_taken = name in self._names_by_identity.values()
            self._names_by_identity[key] = f"{name}-{key[:8]}" if is_taken else name
        output = self.location / self._names_by_identity[key]
        return PlacedRun(combination, replace(resumed.config, output=str(output)), resumed.kept)

    def record(self, runs: Sequence[PlacedRun]) -> None:
        """Add each run's labels to those of earlier sweeps."""
        labels = {Location.parse(run.config.output).name: run.combination.labels for run in runs}
        write_record(self._manifest, {"runs": self._labels | labels})

    def _resume_in_its_row(self, combination: Combination) -> Resumed | None:
        """Take the omitted keys from a stored run of the same row, if one agrees with the keys that are given.

        A row is the runs whose labels differ only in the seed, so a new seed gets the settings of the earlier ones. A
        run of another row is no guide, as the key that is omitted here may be just what sets that row apart.
        """
        tried = set()
        for name in self._names_in_row(combination):
            for stored in (self._stored[name], self._stored_if_copied[name]):
                row_key = digest({**stored.values, "seed": None})
                if row_key in tried:
                    continue
                tried.add(row_key)
                resumed = stored.resume(combination.settings)
                wanted = identity(with_absolute_paths(resumed.config))
                if all(stored.values.get(key) == value for key, value in wanted.items() if key != "seed"):
                    return resumed
        return None

    def _names_in_row(self, combination: Combination) -> list[str]:
        """Return the stored runs of a combination's row: those of its seed first, then the nearest to its defaults."""
        names = {_run_name(combination.labels), *self._names_by_row[_row_of(combination.labels)]} & self._stored.keys()
        defaults = identity(combination.config)

        def distance(name: str) -> tuple[bool, int, str]:
            stored = self._stored[name].values
            differences = sum(stored.get(key) != value for key, value in defaults.items())
            return stored["seed"] != defaults["seed"], differences, name

        return sorted(names, key=distance)

    def _resume_elsewhere(self, combination: Combination) -> Resumed:
        """Return the config of a stored run that differs only in what it chose for `auto`, or else of a new run."""
        for choices in self._automatic:
            resumed = choices.resume(combination.settings)
            if _identity_key(with_absolute_paths(resumed.config)) in self._names_by_identity:
                return resumed
        return Resumed(combination.config, kept={})


def _read_labels(manifest: Location) -> dict[str, Labels]:
    return read_record(manifest, lambda values: dict(values["runs"]))


def _identity_key(config: Config) -> str:
    return digest(identity(config))


def _row_of(labels: Labels) -> frozenset[tuple[str, str]]:
    return frozenset((axis, label) for axis, label in labels.items() if axis != "seed")


def _run_name(labels: Labels) -> str:
    """Return a name like `method=sava,seed=0`, whatever the axes' order. One that is no plain file name gets a hash."""
    parts = [f"{axis}={label}" for axis, label in sorted(labels.items())] or ["run"]
    name = ",".join(parts)
    plain_name = ",".join(re.sub(r"[^a-z0-9._=+-]+", "_", part.lower()) for part in parts)
    if name == plain_name and len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{plain_name[:_MAX_NAME_LENGTH].lstrip('.')}-{digest(name)[:8]}"
