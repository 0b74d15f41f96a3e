"""Records of how much of a target was usable and of how two models compare on it, estimated without its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

# A margin is clear if it has more standard errors than this. That is few, as the referee understates margins.
_CLEAR_Z_SCORE = 0.6
_MIN_MARGIN = 0.02  # A smaller margin is not worth acting on.


@dataclass(frozen=True)
class TargetUse:
    """How many of the target's videos adaptation looked at, how many it kept, and why it left the others out."""

    videos: int
    kept: int
    idle: int
    foreign: int


@dataclass(frozen=True)
class Comparison:
    """An estimate of how much more accurate one model is than another on a target."""

    margin: float  # The first model's expected accuracy minus the second's, from -1 to 1
    disagreements: int  # The number of videos to which the two models give different classes
    videos: int  # The number of videos that were judged, which leaves out the idle and foreign ones
    idle: int  # The number of videos that were left out
    more_balanced: bool  # Whether the model that is ahead uses the classes more evenly

    @staticmethod
    def together(parts: Sequence["Comparison"]) -> "Comparison":
        """Combine the comparisons on several targets, weighting each by its number of videos."""
        videos = sum(part.videos for part in parts)
        return Comparison(
            margin=sum(part.margin * (part.videos / max(videos, 1)) for part in parts),
            disagreements=sum(part.disagreements for part in parts),
            videos=videos,
            idle=sum(part.idle for part in parts),
            more_balanced=any(part.more_balanced for part in parts),
        )

    @property
    def standard_error(self) -> float:
        """The standard error of the margin, as in a sign test on the disagreements."""
        return float(self.disagreements**0.5 / max(self.videos, 1))

    @property
    def mostly_idle(self) -> bool:
        """Whether at least half the target was left out. Then many videos that seem active are idle too."""
        return self.idle >= self.videos

    @property
    def required_margin(self) -> float:
        """The size that the margin must exceed to be clear."""
        return max(_CLEAR_Z_SCORE * self.standard_error, _MIN_MARGIN)

    @property
    def is_clear(self) -> bool:
        """Whether the margin is wide enough to act on, and speaks for most of the target."""
        return abs(self.margin) > self.required_margin and not self.mostly_idle


@dataclass(frozen=True)
class Review:
    """How much of a target a network adapted to and, if it keeps a baseline, how it compares with that."""

    use: TargetUse
    comparison: Comparison | None
    videos_in_doubt: int = 0  # Their classes depend on whether the target is shifted or has other class shares.
