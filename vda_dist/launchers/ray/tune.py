"""A search's trials on Ray Tune. Tune places them and keeps their processes warm; the planner decides."""

import logging
import os
import socket
import threading
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from vda_dist.config.schema import Cluster
from vda_dist.core.distributed import CPU, DistributedContext, Heartbeat
from vda_dist.core.errors import Stopped, VdaError
from vda_dist.core.events import Event, Listener, Note, Restarted, TrialEvent
from vda_dist.core.temporary import scratch_folder
from vda_dist.launchers.base import outcome_of
from vda_dist.launchers.ray import offers
from vda_dist.launchers.ray.nodes import default_cpus, is_draining, most_resources
from vda_dist.launchers.ray.train import WorkerGroup
from vda_dist.launchers.ray.waiting import Wait, WaitNote, describe_need
from vda_dist.launchers.ray.worker import heartbeat, open_mailbox, post
from vda_dist.launchers.watchdog import RankStatus, Stalled, Watchdog, at_every_beat
from vda_dist.search.planner import Planner
from vda_dist.search.trial_step import TrialStep

_MOST_DEFAULT_SLOTS = 1024  # An autoscaler may have no limit.
_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # Its own state is never restored.
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Trial(tune.Trainable):
    """A trial in its own process.

    A step takes it to its next rung. Between steps it holds no workers, so stopping it leaks none.
    """

    def step(self) -> dict[str, Any]:
        trial_step, cluster, on_gpus, mailbox, offer = self.config["work"].parts
        offers.accept(offer)
        if cluster.most > 1:
            stop = threading.Event()
            beats = count()

            def listen(event: Event) -> None:
                if isinstance(event, WaitNote):
                    post(mailbox, Note(f"Trial {trial_step.number}: {event.text}"))
                else:
                    post(mailbox, event if isinstance(event, TrialEvent) else TrialEvent(trial_step.number, event))

            def beat() -> None:
                """Show only that this process lives, as its `WorkerGroup` watches the ranks."""
                alive = Heartbeat(batches=next(beats))
                if post(mailbox, RankStatus(0, socket.gethostname(), os.getpid(), alive, trial_step.number)):
                    stop.set()

            with at_every_beat(beat):
                outcome = outcome_of(WorkerGroup(trial_step, cluster, on_gpus, listen, stop).run)
        else:
            context = DistributedContext(
                device=torch.device("cuda", 0) if on_gpus else CPU, threads=cluster.cpus_per_worker
            )
            context.join_alone()
            with heartbeat(context, mailbox, trial=trial_step.number):
                outcome = outcome_of(partial(trial_step, context, mailbox.put.remote))
            if isinstance(outcome, torch.AcceleratorError):
                os._exit(1)  # CUDA does not recover within a process, and this one would get the next trials.
            if isinstance(outcome, Stopped) and is_draining() and not post(mailbox, None):
                os._exit(1)  # It has saved, and Tune starts it again on another node.
        post(mailbox, None)  # Its events have arrived before its result does.
        return {"outcome": _Sealed(_plain(outcome))}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Sealed:
    """Keeps Tune from copying, flattening and logging what passes through it."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __deepcopy__(self, _: object) -> "_Sealed":
        return self


def _plain(outcome: Any) -> Any:
    """Return the outcome in a form that can be pickled, which not every exception can."""
    foreign = isinstance(outcome, Exception) and not isinstance(outcome, VdaError)
    return VdaError(f"{type(outcome).__name__}: {outcome}") if foreign else outcome


class _TrialController:
    """The driver's side of all running trials."""

    def __init__(
        self, planner: Planner, cluster: Cluster, on_gpus: bool, mailbox: Any, listen: Listener, stop: threading.Event
    ) -> None:
        self._planner = planner
        self._cluster = cluster
        self._on_gpus = on_gpus
        self._mailbox = mailbox
        self._listen = listen
        self._stop = stop
        self._running: dict[str, TrialStep] = {}
        self._watchdogs: dict[int, Watchdog] = {}
        self._error: Exception | None = None
        self._wait = Wait(f"a trial that needs {describe_need(cluster.cpus_per_worker or 1, on_gpus)}", listen)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as an empty object. Tune pickles its searcher and callbacks, but never needs them back."""
        return object, ()

    def start(self, trial_id: str, slots: int) -> Any:
        """Return the next trial's config, None if no slot is free, or `Searcher.FINISHED` if no more are to start."""
        if len(self._running) >= slots or self._stop.is_set():
            return Searcher.FINISHED if self._stop.is_set() else None
        if not (trial_step := self._planner.ask()):
            return Searcher.FINISHED
        self._running[trial_id] = trial_step
        return {"work": _Sealed(trial_step, self._cluster, self._on_gpus, self._mailbox, dict(offers.current))}

    def goes_on(self, trial_id: str, outcome: Any) -> bool:
        """Return whether the trial continues. An error is kept for `watch` to raise, as here Tune would wrap it."""
        going = outcome_of(partial(self._tell, trial_id, outcome))
        if isinstance(going, Exception):
            self._error = self._error or going
        return going is True

    def _tell(self, trial_id: str, outcome: Any) -> bool:
        self.relay()
        number = self._running[trial_id].number
        going = not isinstance(outcome, Stopped) and self._planner.tell(number, outcome) and not self._stop.is_set()
        if not going:
            del self._running[trial_id]
            self._watchdogs.pop(number, None)
        return going

    def lost(self, trial_id: str) -> None:
        if trial_id in self._running:
            self.goes_on(trial_id, VdaError("Its process kept dying or stalling. Is its node short of memory?"))

    def relay(self) -> None:
        for message in ray.get(self._mailbox.take.remote(self._stop.is_set())):
            if isinstance(message, RankStatus):
                self._watchdogs.setdefault(message.trial, Watchdog(self._cluster.stall_seconds)).record(message)
            elif message:
                self._listen(message)

    def restarted(self, trial_id: str) -> None:
        self.relay()
        number = self._running[trial_id].number
        self._watchdogs.pop(number, None)
        self._listen(TrialEvent(number, Restarted()))
        self._listen(Note(f"The process of trial {number} was lost. Starting another."))

    def watch(self, trials: list[Any]) -> None:
        """Relay messages, and kill a stalled trial's process. Tune starts another, up to `cluster.restarts` times."""
        if self._error:
            raise self._error
        self.relay()
        watchdogs = []
        for trial in trials:
            trial_step = self._running.get(trial.trial_id)
            if trial_step and trial.status == trial.RUNNING:
                watchdog = self._watchdogs.setdefault(trial_step.number, Watchdog(self._cluster.stall_seconds))
                watchdogs.append(watchdog)
                stall = outcome_of(watchdog.check_started) or outcome_of(watchdog.check)
                if isinstance(stall, Stalled):
                    self._listen(Note(f"Trial {trial_step.number}: {stall.finding}"))
                    del self._watchdogs[trial_step.number]
                    ray.kill(trial.temporary_state.ray_actor)
        if watchdogs:
            self._wait.restart()
        else:
            self._wait.remind()
        if self._stop.is_set() and self._cluster.most == 1 and not any(watchdog.stepping for watchdog in watchdogs):
            raise Stopped


class _Proposals(Searcher):
    """Gives Tune the planner's trials, at most `slots` at a time."""

    def __init__(self, controller: _TrialController, slots: int) -> None:
        super().__init__()
        self._controller = controller
        self._slots = slots

    def suggest(self, trial_id: str) -> Any:
        return self._controller.start(trial_id, self._slots)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if error:
            self._controller.lost(trial_id)


class _MedianStopping(FIFOScheduler):
    """Passes the planner's decision at each rung on to Tune."""

    def __init__(self, controller: _TrialController) -> None:
        super().__init__()
        self._controller = controller

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._controller.goes_on(trial.trial_id, *result["outcome"].parts) else self.STOP


class _Watch(tune.Callback):
    def __init__(self, controller: _TrialController) -> None:
        self._controller = controller

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._controller.watch(trials)

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._controller.restarted(trial.trial_id)


def room_for_trials(cluster: Cluster, on_gpus: bool) -> int:
    """Return how many trials the cluster can hold at a time, with the nodes that an autoscaler may add."""
    resources = ray.cluster_resources()
    if cluster.autoscale:
        resources = most_resources() or resources
    cpus = _cpus_of_a_worker(cluster, on_gpus)
    room = min(resources.get("CPU", 0) // cpus, resources.get("GPU", 0) if on_gpus else float("inf"))
    return min(max(int(room // cluster.most), 1), _MOST_DEFAULT_SLOTS)


def _cpus_of_a_worker(cluster: Cluster, on_gpus: bool) -> int:
    return cluster.cpus_per_worker or (default_cpus(cluster.most, on_gpus) if on_gpus else 1)


def run_trials(planner: Planner, cluster: Cluster, on_gpus: bool, listen: Listener, stop: threading.Event) -> None:
    """Run the planner's trials on Ray Tune. Raise `Stopped` if `stop` is set before they end."""
    cpus = _cpus_of_a_worker(cluster, on_gpus)
    slots = planner.parallel or room_for_trials(cluster, on_gpus)
    # A trial with several workers only drives them. If it held a CPU too, they might never all get one.
    needs = {"memory": 1.0} if cluster.most > 1 else {"CPU": cpus, "GPU": float(on_gpus)}
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # It prints a traceback for each loss that it repairs.
    os.environ.update(_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(slots)})
    with scratch_folder() as scratch, open_mailbox() as mailbox:
        controller = _TrialController(planner, replace(cluster, cpus_per_worker=cpus), on_gpus, mailbox, listen, stop)
        tune.Tuner(
            tune.with_resources(_Trial, tune.PlacementGroupFactory([needs])),
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(controller, slots),
                scheduler=_MedianStopping(controller),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="vda",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Watch(controller)],
                failure_config=tune.FailureConfig(max_failures=cluster.restarts),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if stop.is_set():
        raise Stopped
