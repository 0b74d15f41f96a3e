"""Records of how much of a target was usable and of how two models compare on it, estimated without its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

CLEAR_Z_SCORE = 2.0  # A margin of more standard errors than this is clear.
# A model that wins by using more classes needs more, because a wrong guess at the target's classes would win so too.
CLEAR_Z_SCORE_IF_MORE_BALANCED = 5.0
_MIN_MARGIN = 0.03  # A smaller margin is not worth acting on.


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
    unanimous: bool  # Whether every plausible hypothesis about the target favours the same model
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
            unanimous=all(part.unanimous for part in parts),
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

    def is_clear(self, z_score: float = CLEAR_Z_SCORE) -> bool:
        """Return whether the margin can be trusted, which needs it to exceed `z_score` standard errors."""
        if self.more_balanced:
            z_score = max(z_score, CLEAR_Z_SCORE_IF_MORE_BALANCED)
        is_large = abs(self.margin) > max(z_score * self.standard_error, _MIN_MARGIN)
        return self.unanimous and not self.mostly_idle and is_large


@dataclass(frozen=True)
class Review:
    """How much of a target a network adapted to and, if it keeps a baseline, how it compares with that."""

    use: TargetUse
    comparison: Comparison | None
