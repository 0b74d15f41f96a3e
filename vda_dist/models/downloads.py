"""The published files that this process has downloaded, and those that its job's driver offers in their place.

A launcher carries them from the driver to the workers, which so need no internet.
"""

from collections.abc import Callable
from pathlib import Path

Files = dict[str, bytes]  # The content of each file, by its name

# The keys of both are the names or addresses under which the files were published.
fetched: dict[str, list[Path]] = {}
offered: dict[str, Callable[[], Files]] = {}


def files_of(name: str) -> Files:
    """Return the files that this process has downloaded under `name`."""
    return {file.name: file.read_bytes() for file in fetched[name]}


def download_once(name: str, fetch: Callable[[], Path]) -> Path | bytes:
    """Return a published file's content if the driver offers it, or else the path that `fetch` downloads it to."""
    if name in offered:
        (content,) = offered[name]().values()
        return content
    file = fetch()
    fetched[name] = [file]
    return file


def content_of(download: Path | bytes) -> bytes:
    """Return the content of what `download_once` gave."""
    return download.read_bytes() if isinstance(download, Path) else download
