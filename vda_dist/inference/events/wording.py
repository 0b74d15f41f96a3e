"""A score of events in words, for the terminal and the page alike."""

from vda_dist.evaluation.event_curve import OperatingPoint
from vda_dist.evaluation.event_scoring import EventScore
from vda_dist.inference.events.coverage import minutes


def percent(share: float | None) -> str:
    return "none" if share is None else f"{share:.1%}"


def rate(per_hour: float) -> str:
    """Format a rate of false alarms. A small one never reads as 0.0."""
    return f"{per_hour:.1f}" if per_hour >= 1 else f"{per_hour:.2g}"


def describe_recall(result: EventScore | OperatingPoint, true_events: int) -> str:
    if not result.recall_interval:
        return "none, as there is no true event"
    low, high = result.recall_interval
    counts = f"{result.correct} of {true_events} true events"
    return f"{percent(result.recall)} ({counts}; 95% interval {low:.0%} to {high:.0%})"


def describe_false_alarms(result: EventScore | OperatingPoint, judged_seconds: float) -> str:
    """Describe the hourly rate. With no false alarm, all that is known of it is its upper bound."""
    if result.false_alarms_per_hour is None or not result.false_alarms_per_hour_interval:
        return "unknown, as no footage was judged"
    low, high = result.false_alarms_per_hour_interval
    counts = f"{result.false_alarms} in {minutes(judged_seconds)} judged minutes"
    if not result.false_alarms:
        return f"under {rate(high)} ({counts}; that is the top of the 95% interval)"
    return f"{rate(result.false_alarms_per_hour)} ({counts}; 95% interval {rate(low)} to {rate(high)})"


def describe_score(score: EventScore, judged_seconds: float) -> dict[str, str]:
    """Return the lines of a score, by their titles."""
    found = f"{score.correct} of {score.found_events} found events, at an overlap of {score.overlap:g}"
    by_overlap = score.mean_average_precision.items()
    return {
        "Precision": f"{percent(score.precision)} ({found})",
        "Recall": describe_recall(score, score.true_events),
        "False alarms an hour": describe_false_alarms(score, judged_seconds),
        "mAP": ", ".join(f"{percent(value)} at {overlap}" for overlap, value in by_overlap),
    }
