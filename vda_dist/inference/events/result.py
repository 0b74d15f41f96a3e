"""What a search for events comes to, apart from the events themselves."""

from dataclasses import asdict, dataclass, field
from typing import Any

from vda_dist.evaluation.event_curve import OperatingPoint
from vda_dist.evaluation.event_scoring import EventScore
from vda_dist.inference.events.coverage import Coverage


@dataclass(frozen=True)
class SearchResult:
    """The totals of a search. It has a `score` and a `curve` if it was complete and the true events are known."""

    events: int
    threshold: float | None  # None if the footage is from cameras that have different ones
    coverage: Coverage
    score: EventScore | None = None
    curve: list[OperatingPoint] = field(default_factory=list)

    @property
    def shown_threshold(self) -> str:
        return "each camera's own threshold" if self.threshold is None else f"a threshold of {self.threshold:.10g}"

    def to_json(self) -> dict[str, Any]:
        return (asdict(self.score) if self.score else {}) | {
            "threshold": self.threshold,
            "judged_minutes": self.coverage.judged_seconds / 60,
            "unjudged_minutes": self.coverage.unjudged_minutes,
            "unreadable_files": self.coverage.unreadable_files,
            "curve": [asdict(point) for point in self.curve],
        }
