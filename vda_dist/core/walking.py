"""Walking a local folder, skipping system files and circular links."""

import os
import re
from collections.abc import Iterator

# These are the system files of Windows, macOS, Linux, Android, and the NAS boxes of Synology, QNAP and NetApp.
# Case matters for some of them, as "recycled" may well be a class.
_SYSTEM_NAMES = re.compile(
    r"\..*|~\$.*|__MACOSX|__pycache__|Icon\r|Network Trash Folder|Temporary Items|lost\+found|LOST\.DIR|FOUND\.\d{3}"
    r"|RECYCLE[RD]|System Volume Information"
    r"|(?i:\$recycle\.bin|(eh)?thumbs\.db|desktop\.ini|[#@]recycle|[#~]snapshot|@recently-snapshot"
    r"|@eadir|@__thumb|@transcode|@tmp|@sharebin|@sharesnap|@synoresource)",
    re.DOTALL,
)
CACHE_TAG = "CACHEDIR.TAG"


def is_hidden(name: str) -> bool:
    """Return whether a file manager would hide a file or folder of this name."""
    return bool(_SYSTEM_NAMES.fullmatch(name))


def walk_local(folder: str, prefix: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield the relative and the full path of each file below `folder`. Of a cache in a subfolder, yield only its tag.

    Links are followed, as datasets are often assembled from them. The recursion passes the relative path so far as
    `prefix`, and the real paths of the folders that it has come through as `ancestors`.
    """
    ancestors = (*ancestors, os.path.realpath(folder))
    entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
    cache_tags = [entry for entry in entries if entry.name == CACHE_TAG]
    if prefix and cache_tags:
        entries = cache_tags
    for entry in entries:
        # `entry.is_dir` raises for a link that points at itself.
        is_folder = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
        if not is_folder:
            yield prefix + entry.name, entry.path
        elif not (entry.is_symlink() and _is_circular(entry.path, ancestors)):
            yield from walk_local(entry.path, f"{prefix}{entry.name}/", ancestors)


def _is_circular(link: str, ancestors: tuple[str, ...]) -> bool:
    """Return whether a link leads to a folder that holds it, or to a neighbour that links back."""
    target = os.path.join(os.path.realpath(link), "")
    if any(os.path.join(folder, "").startswith(target) for folder in ancestors):
        return True
    root = os.path.join(ancestors[0], "")
    if not target.startswith(root):
        return False
    entries = list(os.scandir(target))
    return any(entry.is_symlink() and os.path.realpath(entry.path) in ancestors[1:] for entry in entries)
