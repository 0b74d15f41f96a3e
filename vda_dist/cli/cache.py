"""The `vda cache` command and its subcommands."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from vda_dist import api
from vda_dist.cli.display import console, printable
from vda_dist.cli.options import Json

if TYPE_CHECKING:
    from vda_dist.jobs.cache import Freed

app = typer.Typer(rich_markup_mode=None)
Cache = Annotated[
    str | None, Option("--cache", help="The cache's folder or URI. The default is $VDA_CACHE or ~/.cache/vda_dist.")
]


@app.callback(invoke_without_command=True)
def cache(
    context: typer.Context,
    location: Cache = None,
    as_json: Json = False,
) -> None:
    """List what the cache holds, or free space in it."""
    from vda_dist.jobs.cache import shown_size

    context.obj = location
    if context.invoked_subcommand:
        return
    contents = api.list_cache(location)
    out = console()
    if as_json:
        print(json.dumps(asdict(contents)))
        return
    out.print(printable(f"{contents.location} holds {shown_size(contents.bytes)} of {shown_size(contents.limit)}."))
    rows = [("Size", "Videos", "Features", "Boxes", "Last use", "Data")] if contents.bytes else []
    for data in contents.data:
        last_use = "in use" if data.in_use else f"{datetime.fromisoformat(data.last_used).astimezone():%Y-%m-%d %H:%M}"
        size, videos, features, boxes = map(shown_size, (data.bytes, data.videos, data.features, data.boxes))
        rows.append((size, videos, features, boxes, last_use, data.name))
    for name, byte_count in (("backbones", contents.backbones), ("leftovers", contents.leftovers)):
        if byte_count:
            rows.append((shown_size(byte_count), "", "", "", "", name))
    for row in rows:  # A Rich table would cut a long name short.
        out.print(printable("{:>9}  {:>9}  {:>9}  {:>9}  {:<16}  {}".format(*row)))


@app.command()
def prune(
    context: typer.Context,
    keep: Annotated[
        str, Option(metavar="SIZE", help="Keep this much of the most recently used data, such as 20GB.")
    ] = "0",
    location: Cache = None,
) -> None:
    """Delete everything in the cache that no running job uses."""
    _print_freed(api.prune_cache(keep, location or context.obj))


@app.command()
def remove(
    context: typer.Context,
    data: Annotated[str, typer.Argument(help="A name that `vda cache` lists, or a folder above such names.")],
    location: Cache = None,
) -> None:
    """Delete everything in the cache that was made from the named videos."""
    freed = api.remove_from_cache(data, location or context.obj)
    for name in freed.removed:
        console().print(printable(f"Removed {name}"))
    if not freed.removed:
        console().print(printable(f"Nothing is named {data}. Leftovers were deleted."))
    _print_freed(freed)


def _print_freed(freed: "Freed") -> None:
    from vda_dist.jobs.cache import shown_size

    console().print(f"Freed {shown_size(freed.bytes)}; {shown_size(freed.left)} are left.")
