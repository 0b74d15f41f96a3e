"""Joining the Ray cluster that the environment names, or starting a private one on this machine."""

import logging
import os
import secrets
import signal
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from joblib import cpu_count

from vda_dist.core.errors import Stopped, UserError
from vda_dist.core.events import Listener, log
from vda_dist.core.temporary import scratch_folder
from vda_dist.launchers.ray.logs import keep_logs, print_only_nccl_messages

_OBJECT_STORE_BYTES = 256 << 20  # Only small results pass through it.


def names_a_cluster() -> bool:
    """Return whether there is a Ray to join: `ray job submit` sets RAY_ADDRESS, or the caller has started one."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local") or _connected()


def private_environment(home: Path) -> dict[str, str]:
    """Return the variables that keep a Ray head on loopback and silent. Ray reads some of them on import."""
    # Without this file in its HOME, the head asks the cloud metadata services where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback only, and no search for a public address.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere:",  # Even switched off, statistics can post one report.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_prestart_worker_first_driver": "0",
    }


@contextmanager
def connect(listen: Listener = log) -> Iterator[None]:
    """Connect to Ray for the block. If the block fails on a private Ray, `listen` hears where its logs are kept."""
    if _connected():
        yield
    else:
        with _joined() if names_a_cluster() else _embedded(listen):
            yield


def _connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def _joined() -> Iterator[None]:
    import ray

    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=True)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise UserError(
            f"Cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {error} "
            "Unset RAY_ADDRESS to run on this machine."
        ) from error
    try:
        print_only_nccl_messages()
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(listen: Listener) -> Iterator[None]:
    """Run a private Ray on this machine during the block, and restore the environment afterwards."""
    home = os.path.expanduser("~")
    saved = dict(os.environ)
    # Not under TMPDIR, whose path may be too long for Ray's Unix sockets.
    with scratch_folder("/tmp") as folder:
        private = private_environment(Path(folder))
        os.environ.update(private)
        import ray

        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            _restore(saved, private)
            raise UserError("Ray was imported with its network defaults. Call ray.init() yourself, or import it later.")
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            ray.init(
                address="local",
                num_cpus=cpu_count(),
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
                log_to_driver=True,
                runtime_env={"env_vars": {"HOME": home}},  # Workers need the user's downloads and credentials.
                _node_ip_address="127.0.0.1",
                _temp_dir=folder,
            )
            os.environ["HOME"] = home
            signal.signal(signal.SIGTERM, handlers[signal.SIGTERM])  # Ray has put in its own.
            print_only_nccl_messages()
            yield
        except Exception as error:
            if not isinstance(error, UserError | Stopped):  # The logs add nothing to those.
                keep_logs(Path(folder), private["RAY_AUTH_TOKEN"], listen)
            raise
        finally:
            for number in handlers:
                signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C must not cut the clean-up short.
            _end(_processes_of(folder))
            _restore(saved, private)
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _processes_of(folder: str) -> set[psutil.Process]:
    """Return the processes of the Ray that keeps its files in `folder`, and none that the calling program started.

    Each of Ray's services has that folder in its command line, and the workers are their descendants.
    """
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if any(folder in argument for argument in child.cmdline()):
                found |= {child, *child.children(recursive=True)}
    return found


def _end(started: set[psutil.Process]) -> None:
    """Shut Ray down and kill its `started` processes.

    Ray's own shutdown can leave workers behind, and knows nothing of a start that was interrupted.
    """
    import ray

    ray.shutdown()
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(list(started), timeout=2)


def _restore(saved: dict[str, str], changed: dict[str, str]) -> None:
    for name in changed:
        if name in saved:
            os.environ[name] = saved[name]
        else:
            del os.environ[name]
