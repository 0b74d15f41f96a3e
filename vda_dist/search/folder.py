"""A search's folder. It holds all of the search's state, and in the end it is also the chosen model's run folder."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from vda_dist.config.places import placeless
from vda_dist.config.plain import answer_settings
from vda_dist.config.versions import current_method_name
from vda_dist.core.checksums import read_record, write_record
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location, check_format
from vda_dist.runs.folder import REMEDY, RunFolder
from vda_dist.runs.result import SearchResult
from vda_dist.search.space import Value
from vda_dist.search.stored import StoredSearch

VERSION = 2
_IF_DAMAGED = "Copy it again, or choose another output."


@dataclass
class Trial:
    """The record of one trial, as its `trial.json` holds it.

    `settings` are those that differ from its method's defaults. `rungs` has its objective at each point so far at which
    it could be pruned.
    """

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
    """The files of one search. docs/formats.md describes each."""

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
        """The format version that began the search, which decides its baseline. A new folder gets the current one."""
        found = self._read_manifest("version") if self.has_begun else VERSION
        if found != 1:
            check_format(found, VERSION, self.location)
        return int(found)

    def _read_manifest(self, part: str) -> Any:
        return read_record(self._manifest, lambda values: values[part], _IF_DAMAGED)

    def stored(self) -> StoredSearch:
        """Return the settings with which the search began, and the number of trials that it was last asked for."""
        stored = StoredSearch.of(self._read_manifest("settings"), self.version)
        trials = read_record(self._manifest, lambda values: values.get("trials"), _IF_DAMAGED)
        if not trials and (outcome := self.outcome()):  # Earlier releases stored the number only in the result.
            trials = outcome.trials
        return replace(stored, trials=trials or stored.trials)

    def outcome(self) -> SearchResult | None:
        """Return the result of the search, or None unless it has finished."""
        return self.chosen.result().search if self.chosen.finished else None

    def answer_settings(self) -> dict[str, Any]:
        """Return the settings with which the chosen model answers, or the first trial if none is chosen yet."""
        for run in (self.chosen, self.run_of(0)):
            if run.has_begun:
                return answer_settings(run.config())
        return {}

    def run_of(self, number: int) -> RunFolder:
        """Return the run folder of the trial with that number."""
        return RunFolder(self.location / "trials" / f"{number:03d}")

    def trials(self) -> list[Trial]:
        """Return the trials that have been recorded, in order. A gap in their numbers is refused."""
        files = (self.location / "trials" / name / "trial.json" for name in (self.location / "trials").names())
        trials = [read_record(file, lambda values: Trial(**values), _IF_DAMAGED) for file in files if file.is_file()]
        if self.version == 1:
            trials = [replace(trial, method=current_method_name(trial.method, 1)) for trial in trials]
        for number, trial in enumerate(trials):
            if trial.number != number:
                raise UserError(f"output: {self.run_of(number).location} has been deleted. Choose another output.")
        return trials

    def record(self, trial: Trial) -> None:
        """Write a trial's record, in the place of any earlier one."""
        write_record(self.run_of(trial.number).location / "trial.json", asdict(trial))

    def check(self, part: Literal["settings", "inputs"], wanted: dict[str, Any]) -> None:
        """Accept a new or empty folder, or one whose search agrees with `wanted`.

        Its inputs may have moved, and its validation videos may be others.
        """
        self.location.check_writable("output")
        if not self.location.names():
            return
        if not self._manifest.is_file():
            raise UserError(f"output: {self.location} holds files that are not a search's. Choose a new folder.")
        stored = self.stored().record if part == "settings" else self._read_manifest(part)
        before = placeless(stored)
        now = placeless(wanted)
        for key in now | before:
            if key != "validation" and before.get(key) != now.get(key):
                difference = f"{key} was {stored.get(key)}, not {wanted.get(key)}"
                change = difference if part == "settings" else f"the {key} has changed"
                raise UserError(f"output: {self.location} holds a different search: {change}. {REMEDY}")

    def has_other_validation(self, inputs: dict[str, Any]) -> bool:
        """Return whether the search has begun, and has yet to choose by the validation videos that `inputs` has."""
        return self.has_begun and self._read_manifest("inputs").get("validation") != inputs["validation"]

    def begin(self, settings: dict[str, Any], inputs: dict[str, Any], trials: int | None = None) -> None:
        """Store the settings and the inputs' fingerprints that a command which resumes the search must match."""
        manifest = {"version": self.version, "settings": settings, "inputs": inputs, "trials": trials}
        write_record(self._manifest, manifest)
