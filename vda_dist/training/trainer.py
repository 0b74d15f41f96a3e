"""The one training loop. Every rank runs it, for every method."""

import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import torch

from vda_dist.config.plain import identity
from vda_dist.core.errors import Stopped, VdaError
from vda_dist.core.events import Note, Saved
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data.batch import LabelledVideos
from vda_dist.methods.base import Stage
from vda_dist.models.weights import Weights
from vda_dist.runs.metrics import VALIDATION
from vda_dist.training import checkpoints, schedule
from vda_dist.training.checkpoints import Checkpoint
from vda_dist.training.engine import Engine
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.training.memory import explaining_a_full_gpu, fit_into_memory
from vda_dist.training.metrics_logger import MetricsLogger
from vda_dist.training.shared_stages import SharedStage

_STEPS_BETWEEN_STOP_CHECKS = 10


class Trainer:
    """Takes a run from its latest checkpoint through its stages. Each stage gets a new network and engine."""

    def __init__(self, loaded: LoadedJob) -> None:
        self._loaded = loaded
        self._config = loaded.job.config
        self._run = loaded.job.run
        self._builder = loaded.builder
        self._context = loaded.context
        self._listen = loaded.listen
        latest = checkpoints.load_latest(self._run.checkpoints, self._listen)
        if len(set(self._context.gather(latest.step if latest else None))) > 1:
            raise VdaError(f"The workers read different checkpoints in {self._run.checkpoints}. Check that storage.")
        if self._context.is_main:
            checkpoints.clear_incomplete(self._run.checkpoints)
        self._epoch_videos = _epoch_videos(loaded, latest)
        self.plan = schedule.plan_of(self._builder.recipe.stages(), self._config.train, self._epoch_videos)
        self.total_steps = self.plan[-1][1].stop
        self._state = latest or Checkpoint(0, loaded.starting_weights(), {})
        self._logger = MetricsLogger(self._run, self.total_steps, self._context, self._listen)
        self._logger.resume(self.step, self._state.metrics)
        if 0 < self.step < self.total_steps:
            self._listen(Note(f"Resuming from step {self.step} of {self.total_steps}."))

    @property
    def step(self) -> int:
        """The step of the latest checkpoint."""
        return self._state.step

    def run(self, until: int | None = None, shared: Location | None = None) -> Weights:
        """Go on to step `until`, or to the end, and return the network's weights.

        A stage that is in the folder `shared` is taken whole from there, even if it ends after `until`.
        """
        until = until or self.total_steps
        for count, (stage, steps) in enumerate(self.plan, start=1):
            if self.step >= min(steps.stop, until):
                continue
            shared_stage = None
            if shared and count < len(self.plan):
                shared_stage = SharedStage.after(self.plan[:count], identity(self._config), shared)
            if shared_stage and self._reuse(shared_stage, steps.stop):
                continue
            try:
                # A stage on target labels has no splits if all the labels are "none of these".
                if stage.losses and self._loaded.splits_of(stage):
                    with explaining_a_full_gpu(stage):
                        self._run_stage(stage, steps, min(steps.stop, until))
                else:
                    self._solve_stage(stage, steps.stop)
            finally:
                self._context.heartbeat.stepping = False
            if shared_stage and self.step == steps.stop and self._context.is_main:
                shared_stage.save(self._state.weights, self._logger.lines)
        return self._state.weights

    def _reuse(self, shared_stage: SharedStage, step: int) -> bool:
        """Take over a stage that another trial has finished, if every rank can load it. Return whether it was taken."""
        found = shared_stage.load(self._state.weights, self._listen)
        found_on_all_ranks = all(self._context.gather(found is not None))
        if found is None or not found_on_all_ranks:
            return False
        weights, lines = found
        self._logger.lines = lines if self._context.is_main else []
        self._commit(Checkpoint(step, weights, {}))
        return True

    def _solve_stage(self, stage: Stage[Any], step: int) -> None:
        """Run a stage that has no losses. Its `prepare` does all the work, so it needs no engine."""
        network = self._builder.network(self._state.weights).to(self._context.device)
        data = self._loaded.training
        self._logger.start_clock()
        if stage.prepare:
            with torch.no_grad():
                stage.prepare(network, data)
        self._logger.report_solved(step, stage.name, self._loaded.splits_of(stage))
        self._save(stage, Checkpoint(step, network.cpu().state_dict(), {}), validate=True)

    def _run_stage(self, stage: Stage[Any], steps: range, end: int) -> None:
        """Train from the latest checkpoint to step `end`. `steps` are those of the whole stage."""
        start = self._state.step
        network = self._builder.network(self._state.weights)
        if stage.prepare and start == steps.start:
            with torch.no_grad():
                stage.prepare(network.to(self._context.device), self._loaded.training)

        settings = fit_into_memory(self._loaded, stage, network.cpu().state_dict())
        train = settings.train
        scheduled = stage.schedule_steps(steps)
        with (
            closing(Engine(network, stage, settings, self._context)) as engine,
            closing(self._loaded.loader(stage, train).batches(range(start, end), scheduled)) as prefetched,
        ):
            first = next(prefetched)
            batches = chain([first], prefetched)
            if start > steps.start:
                engine.restore_optimizer(self._state.optimizer, start - steps.start, first.batch)
            self._logger.start_clock()
            heartbeat = self._context.heartbeat
            heartbeat.stepping = True
            for step in range(start + 1, end + 1):
                factor = stage.lr_scale * schedule.rate_factor(train, step - 1, scheduled)
                engine.set_rate(factor)
                self._seed_dropout(step)
                for _ in range(train.accumulation):
                    asked = time.perf_counter()
                    loaded = next(batches)
                    waited = time.perf_counter() - asked
                    heartbeat.collectives += 1
                    self._logger.add(step, engine.train_step(loaded.batch), loaded, waited)

                checkpoint_is_due = step % train.checkpoint_every == 0 or step == end
                checks_for_stop = checkpoint_is_due or step % _STEPS_BETWEEN_STOP_CHECKS == 0
                stops = checks_for_stop and any(self._context.gather(heartbeat.stop))
                saves = checkpoint_is_due or stops
                if saves or step % train.log_every == 0:
                    self._logger.report(stage.name, train.lr * factor)
                if saves:
                    ends_stage = step == steps.stop
                    optimizer = {} if ends_stage else engine.optimizer_state()
                    # A job that is stopping has little time, so it validates only if the stage ends here.
                    self._save(stage, Checkpoint(step, engine.weights(), optimizer), validate=ends_stage or not stops)
                if stops:
                    raise Stopped(f"Stopped by SIGTERM, and saved at step {step}. Repeat the command to resume.")

    def _seed_dropout(self, step: int) -> None:
        seed = int(derive(self._config.seed, "dropout", step, self._context.rank)[0])
        if self._context.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _save(self, stage: Stage[Any], checkpoint: Checkpoint, validate: bool) -> None:
        """Check that the weights are finite, log the validation's measures if asked to, and commit the checkpoint."""
        for name, tensor in checkpoint.weights.items():
            has_changed = tensor != self._state.weights[name]  # A mask may have been infinite from the start.
            if (~tensor.isfinite() & has_changed).any():
                raise VdaError(f"The weight {name} is not finite at step {checkpoint.step}. Lower train.lr.")
        measures = self._validate(stage, checkpoint.weights) if validate else {}
        if measures:
            self._logger.log(
                checkpoint.step, stage.name, {f"{VALIDATION}{name}": value for name, value in measures.items()}
            )
        self._commit(checkpoint)

    def _commit(self, checkpoint: Checkpoint) -> None:
        """Write the checkpoint and the metrics, and make it the state that training goes on from."""
        self._logger.write()
        if self._context.is_main:
            whole = replace(checkpoint, epoch_videos=self._epoch_videos, metrics=self._logger.lines)
            checkpoints.save(self._run.checkpoints, whole)
            self._logger.write_curves()
        self._context.barrier()  # No rank may end the job while the first is writing.
        self._state = checkpoint
        self._listen(Saved(checkpoint.step))
        self._logger.start_clock()

    @torch.no_grad()
    def _validate(self, stage: Stage[Any], weights: Weights) -> dict[str, float]:
        """Return the stage's measures on the held-out source videos: overall, and by source if there are several."""
        held_out = self._loaded.training.held_out
        if not held_out or not stage.validate:
            return {}
        network = self._builder.network(weights).to(self._context.device)
        measures: dict[str, float] = defaultdict(float)
        held_out_videos = sum(len(split.rows) for split in held_out)
        for split in held_out:
            parts: dict[str, list[torch.Tensor]] = defaultdict(list)
            for videos in split.one_pass(self._context):
                assert isinstance(videos, LabelledVideos)
                for name, value in stage.validate(network, videos).items():
                    parts[name].append(value)
            for name, values in parts.items():
                split_value = self._context.sum(torch.stack(values).sum()).item()
                measures[name] += split_value * (len(split.rows) / held_out_videos)
                if len(self._loaded.training.sources) > 1:
                    measures[f"{split.domain.name}/{name}"] = split_value
        return measures


def _epoch_videos(loaded: LoadedJob, latest: Checkpoint | None) -> int:
    """Return the size of an epoch, which is the larger of the sources' and the targets' numbers of videos.

    The target counts even if it is not used, so a baseline trains as long as a method that adapts.

    A run that has begun keeps its length. If its checkpoint does not record the size, it is from a release that
    counted only the videos in use.
    """
    job = loaded.job
    data = loaded.training
    used = max(sum(len(split.rows) for split in splits) for splits in (data.sources, data.targets))
    if latest:
        return latest.epoch_videos or used
    return max(used, sum(job.datasets[role].videos for role in job.roles("target")))
