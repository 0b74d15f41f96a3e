"""What a user needs from Ray's logs: NCCL's messages as they come, and the files of a private Ray that has failed."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from vda_dist.core.events import Listener, Note, warning


def print_only_nccl_messages() -> None:
    """Of all that this driver's workers print, show only NCCL's lines. Their errors arrive as exceptions instead."""
    from ray._private.ray_logging import global_worker_stdstream_dispatcher as dispatcher

    dispatcher.remove_handler("ray_print_logs")
    dispatcher.add_handler("ray_print_logs", _print_nccl_lines)  # Ray removes the handler of this name at shutdown.


def _print_nccl_lines(batch: dict[str, Any]) -> None:
    for line in batch["lines"]:
        if "NCCL" in line:
            print(f"(process {batch['pid']} on {batch['ip']}) {line}", file=sys.stderr, flush=True)


def keep_logs(ray_folder: Path, token: str, listen: Listener) -> None:
    """Copy the logs below `ray_folder`, without `token`, to a folder that only this user can read, and name it."""
    logs = ray_folder / "session_latest/logs"
    if not logs.is_dir():
        return
    try:
        kept = Path(tempfile.mkdtemp(prefix="vda-ray-logs-"))
        for file in filter(Path.is_file, logs.rglob("*")):
            copy = kept / file.relative_to(logs)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes().replace(token.encode(), b"TOKEN"))
    except OSError as error:  # The job's own failure is the one to raise.
        listen(warning(f"Ray's logs could not be kept ({error})."))
    else:
        listen(Note(f"Ray's logs are kept in {kept}", warning=True))
