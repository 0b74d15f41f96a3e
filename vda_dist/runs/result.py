"""What a finished run or search found, and its form in `result.json`."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from vda_dist.data.domains import kind_of
from vda_dist.evaluation.accuracy import Score
from vda_dist.evaluation.comparison import TargetUse
from vda_dist.evaluation.verdict import Verdict, VerdictKind

TEST_COLUMN = "test_top1_uses_labels"
DOMAIN_COLUMNS = ("Name", "Kind", "Videos", "Held-out top-1", "Adapted to", "Labelled", "Verdict")


@dataclass(frozen=True)
class LeaderboardRow:
    """One trial of a search. `settings` says in words how it differs from its method's defaults."""

    trial: int
    method: str
    state: str
    chosen: bool
    scores: dict[str, float]  # By name. Those that it lacks were not measured.
    seconds: float
    settings: str
    error: str

    def columns(self) -> dict[str, object]:
        """The row with each score as a column of its own."""
        first = {"trial": self.trial, "method": self.method, "state": self.state, "chosen": self.chosen}
        return first | self.scores | {"seconds": self.seconds, "settings": self.settings, "error": self.error}


@dataclass(frozen=True)
class SearchResult:
    """A search's trials from the best to the worst, and the number of the one that it chose."""

    chosen: int
    test_gap_uses_labels: float | None  # How far the chosen trial's test accuracy is below the best trial's
    leaderboard: list[LeaderboardRow]
    rule: str
    trials: int


@dataclass(frozen=True)
class DomainRow:
    """One of several sources or targets. `domain` is as in "target_2", and `name` is what users call it."""

    domain: str
    name: str
    videos: int
    held_out: int  # Of a source's videos
    held_out_top1: float | None
    labelled: int  # Of a target's videos, through `target_labels`
    use: TargetUse | None
    verdict: VerdictKind

    def cells(self) -> list[str]:
        """Its values under `DOMAIN_COLUMNS`."""
        top1 = "" if self.held_out_top1 is None else f"{self.held_out_top1:.1%} of {self.held_out}"
        kept = f"{self.use.kept} of {self.use.videos}" if self.use else ""
        return [
            self.name,
            kind_of(self.domain),
            str(self.videos),
            top1,
            kept,
            str(self.labelled or ""),
            self.verdict or "",
        ]


@dataclass(frozen=True)
class RunResult:
    """`videos` counts each split's videos, and `validation` has the last measures of the held-out source videos."""

    method: str
    backbone: str
    seed: int
    steps: int
    classes: list[str]
    videos: dict[str, int]
    validation: dict[str, float]
    test: Score | None = None
    test_fingerprint: str | None = None  # Of the videos and labels that `test` is from
    verdict: Verdict | None = None
    search: SearchResult | None = None
    target_use: TargetUse | None = None
    domains: list[DomainRow] | None = None  # Only where there are several of a kind

    def to_json(self) -> dict[str, Any]:
        values: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        fingerprint, _, search = (values.pop(name) for name in ("test_fingerprint", "verdict", "search"))
        for name in ("target_use", "domains"):
            if not values[name]:
                del values[name]
        if self.test:
            values["test"] = {key: value for key, value in values["test"].items() if value is not None}
            values["test"]["fingerprint"] = fingerprint
        if self.verdict:
            values["verdict"] = self.verdict.kind
        if self.verdict and not self.search:
            values["explanation"] = self.verdict.explanation
        if self.verdict and self.search:
            rows = [row.columns() for row in self.search.leaderboard]
            values["search"] = {"explanation": self.verdict.explanation, **search, "leaderboard": rows}
        return values

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "RunResult":
        values = stored | {"test_fingerprint": (stored["test"] or {}).get("fingerprint")}
        if "verdict" in stored:
            reason = (
                stored.get("search", stored)["explanation"]
                .removeprefix(Verdict(stored["verdict"], "").headline)
                .strip()
            )
            values["verdict"] = {"kind": stored["verdict"], "reason": reason}
        if search := stored.get("search"):
            fields = LeaderboardRow.__annotations__
            rows = [
                row | {"scores": {k: v for k, v in row.items() if k not in fields}} for row in search["leaderboard"]
            ]
            values["search"] = search | {"leaderboard": rows}
        return _RESULT.validate_python(values)


_RESULT = TypeAdapter(RunResult)
