"""Results as people read them, on standard output."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table

from vda_dist.cli.display import console, printable


def print_dataset(summary: dict[str, Any]) -> None:
    out = console()
    packing, frames = summary["packing"], summary["frames"]
    out.print(f"{summary['videos']} videos, {summary['bytes'] / 1e6:.1f} MB of {packing['codec']}")
    out.print(f"Frames a video: {frames['min']} to {frames['max']}, median {frames['median']}")
    if summary["classes"]:
        _print_table(("Class", "Videos"), summary["class_counts"].items())
    if summary["unlabelled"]:
        out.print(f"{summary['unlabelled']} videos have no label.")
    for skipped in summary["skipped"]:
        out.print(printable(f"Skipped {skipped['path']}: {skipped['reason']}."))


def print_score(score: dict[str, Any]) -> None:
    rows = ((name, entry["videos"], f"{entry['top1']:.1%}") for name, entry in score["per_class"].items())
    _print_table(("Class", "Videos", "Top-1"), rows)
    console().print(f"Top-1: {top1(score)}. Mean over classes: {score['mean_class_top1']:.1%}.")


def print_result(result: dict[str, Any], output: str) -> None:
    out = console()
    if "accuracy" in result["validation"]:
        held = result["videos"]["validation"]
        out.print(f"Held-out source top-1: {result['validation']['accuracy']:.1%} of {held} videos")
    if result["test"]:
        out.print(f"Test top-1: {top1(result['test'])}")
    out.print(printable(f"The run is in {output}"))


def print_search(search: dict[str, Any]) -> None:
    rows, gap = search["leaderboard"], search["test_gap_uses_labels"]
    titles = {
        search["rule"]: "Score",
        "validation_accuracy": "Validation",
        "test_top1_uses_labels": "Test (uses labels)",
    }
    titles = {column: title for column, title in titles.items() if column in rows[0]}
    lines = (
        (
            f"{row['trial']}{' *' if row['chosen'] else ''}",
            row["method"],
            row["state"],
            *(f"{row[column]:.3f}" if column in row else "" for column in titles),
            row["error"] or row["settings"],
        )
        for row in rows
    )
    _print_table(("Trial", "Method", "State", *titles.values(), "Settings"), lines)
    console().print(f"Trial {search['chosen']} (*) is chosen. {search['explanation']}")
    if gap is not None:
        console().print(f"Using the test labels: it is {100 * gap:.1f} points below the best trial.")


def top1(score: dict[str, Any]) -> str:
    low, high = score["top1_interval"]
    return f"{score['top1']:.1%} of {score['videos']} videos (95% interval {low:.1%} to {high:.1%})"


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(title, overflow="fold") for title in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)
