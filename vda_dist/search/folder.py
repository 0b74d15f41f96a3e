"""A search's folder. It holds all of the search's state, and in the end it is also the chosen model's run folder."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from vda_dist.config.places import placeless
from vda_dist.config.plain import is_undecided
from vda_dist.config.versions import RENAMED_METHODS, settings_of_version_1
from vda_dist.core.checksums import read_record, write_record
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location, check_format
from vda_dist.runs.folder import REMEDY, RunFolder
from vda_dist.search.space import Value

VERSION = 2
_IF_DAMAGED = "Copy it again, or choose another output."


@dataclass
class Trial:
    """`settings` are those that differ from its method's defaults. `rungs` has its objective at each point so far."""

    number: int
    method: str
    settings: dict[str, Value]
    adapts: bool
    state: Literal["running", "finished", "pruned", "failed"] = "running"
    rungs: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    seconds: float = 0.0


class SearchFolder:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.chosen = RunFolder(location)
        self.stages = location / "stages"
        self.reference_file = location / "reference.safetensors"
        self.referee_file = location / "referee.safetensors"
        self.leaderboard_file = location / "leaderboard.csv"
        self._manifest = location / "search.json"

    @property
    def has_begun(self) -> bool:
        return self.location.is_folder() and self._manifest.is_file()

    @property
    def version(self) -> int:
        """A search keeps the version that began it, as that decides its baseline. A new folder gets the current one."""
        found = self._stored("version") if self.has_begun else VERSION
        if found != 1:
            check_format(found, VERSION, self.location)
        return int(found)

    def _stored(self, part: str) -> Any:
        return read_record(self._manifest, lambda values: values[part], _IF_DAMAGED)

    def settings(self) -> dict[str, Any]:
        """What `Search.identity` gave when it began."""
        stored = _migrated(self._stored("settings")) if self.version == 1 else dict(self._stored("settings"))
        methods = [value for key, value in stored.items() if key.startswith("method.name ")]
        return {f"pack.copy of {method}": False for method in methods} | stored  # Before that key, all was encoded.

    def run_of(self, number: int) -> RunFolder:
        return RunFolder(self.location / "trials" / f"{number:03d}")

    def trials(self) -> list[Trial]:
        files = (self.location / "trials" / name / "trial.json" for name in (self.location / "trials").names())
        trials = [read_record(file, lambda values: Trial(**values), _IF_DAMAGED) for file in files if file.is_file()]
        if self.version == 1:
            trials = [replace(trial, method=RENAMED_METHODS.get(trial.method, trial.method)) for trial in trials]
        for number, trial in enumerate(trials):
            if trial.number != number:
                raise UserError(f"output: {self.run_of(number).location} has been deleted. Choose another output.")
        return trials

    def record(self, trial: Trial) -> None:
        write_record(self.run_of(trial.number).location / "trial.json", asdict(trial))

    def check(self, part: Literal["settings", "inputs"], wanted: dict[str, Any]) -> None:
        """Accept a new or empty folder, or one whose search agrees with `wanted`. Its inputs may have moved."""
        self.location.check_writable("output")
        if not self.location.names():
            return
        if not self._manifest.is_file():
            raise UserError(f"output: {self.location} holds files that are not a search's. Choose a new folder.")
        stored = self.settings() if part == "settings" else self._stored(part)
        before, now = placeless(stored), placeless(wanted)
        for key in now | before:
            if before.get(key) != now.get(key) and not is_undecided(key, now.get(key)):
                was = f"{key} was {stored.get(key)}, not {wanted.get(key)}"
                change = was if part == "settings" else f"the {key} has changed"
                raise UserError(f"output: {self.location} holds a different search: {change}. {REMEDY}")

    def begin(self, settings: dict[str, Any], inputs: dict[str, Any]) -> None:
        write_record(self._manifest, {"version": self.version, "settings": settings, "inputs": inputs})


def _migrated(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of a version 1 search. Each key ends with its method's name."""
    renamed: dict[str, Any] = {}
    for key, value in settings.items():
        start, space, method = key.rpartition(" ")
        if key == "search.methods":
            value = [RENAMED_METHODS.get(name, name) for name in value]
        elif key.startswith("method.name "):
            value = RENAMED_METHODS.get(value, value)
            renamed |= {f"{later} of {value}": then for later, then in settings_of_version_1(value).items()}
        renamed[start + space + RENAMED_METHODS.get(method, method)] = value
    return renamed
