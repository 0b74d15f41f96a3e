"""Results as people read them, on standard output."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from vda_dist.cli.display import console, printable


def print_dataset(summary: dict[str, Any]) -> None:
    out = console()
    packing, frames = summary["packing"], summary["frames"]
    out.print(f"{summary['videos']} videos, {summary['bytes'] / 1e6:.1f} MB of {packing['codec']}")
    out.print(f"Frames a video: {frames['min']} to {frames['max']}, median {frames['median']}")
    out.print("Seconds a video: {min:.1f} to {max:.1f}, median {median:.1f}".format(**summary["seconds"]))
    if summary["classes"]:
        _print_table(("Class", "Videos"), summary["class_counts"].items())
    if summary["unlabelled"]:
        out.print(f"{summary['unlabelled']} videos have no label.")
    for skipped in summary["skipped"]:
        out.print(printable(f"Skipped {skipped['path']}: {skipped['reason']}."))
    if "contact_sheet" in summary:
        out.print(printable(f"The contact sheet is {summary['contact_sheet']}"))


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


def print_export(description: dict[str, Any], file: str) -> None:
    out = console()
    for name, about in description["inputs"].items():
        out.print(printable(f"Input {name}, [{', '.join(map(str, about['shape']))}]: {about['how']}"))
    out.print(f"Output {description['output']}. The file's metadata `vda_dist` has all this, and the classes.")
    out.print(printable(f"Wrote {file}. Its log-probabilities are within {description['largest_difference']:.1g}."))


def print_bench(result: dict[str, Any]) -> None:
    out, ways = console(), {"loader": "Loader alone", "model": "Model alone", "end_to_end": "End to end"}
    out.print(f"Stage '{result['stage']}', {result['videos_a_step']} videos a step, on {result['device']}")
    rows = (
        (title, f"{1000 * result[way]:.1f}", f"{result['videos_per_second'][way]:.1f}") for way, title in ways.items()
    )
    _print_table(("", "Milliseconds a step", "Videos a second"), rows)
    if result["gpu_bytes"]:
        out.print(f"GPU memory: {result['gpu_bytes'] / 1e9:.1f} GB at most")
    if result["caching"]:
        out.print(f"Before the first step, caching all features will take about {result['caching'] / 60:.1f} minutes.")
    cause = "that the loader and the model share the same cores" if result["bottleneck"] == "contention" else None
    out.print(f"The bottleneck is {cause or 'the ' + result['bottleneck']}.")
    for advice in result["advice"]:
        out.print(f"- {advice}")


def top1(score: dict[str, Any]) -> str:
    low, high = score["top1_interval"]
    return f"{score['top1']:.1%} of {score['videos']} videos (95% interval {low:.1%} to {high:.1%})"


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As wide as it needs: a folded cell is harder to read than a folded line."""
    table, out = Table(*header, box=box.SIMPLE_HEAD), console()
    for row in rows:
        table.add_row(*map(printable, row))
    out.width = 10_000
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
