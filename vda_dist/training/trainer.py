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
        self._loaded, self._config, self._run = loaded, loaded.job.config, loaded.job.run
        self._builder, self._context, self._listen = loaded.builder, loaded.context, loaded.listen
        latest = checkpoints.load_latest(self._run.checkpoints, self._listen)
        if len(set(self._context.gather(latest and latest.step))) > 1:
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
            is_last = count == len(self.plan)
            common = (
                SharedStage.after(self.plan[:count], identity(self._config), shared) if shared and not is_last else None
            )
            found = common.load(self._state.weights, self._listen) if common else None
            if common and all(self._context.gather(found is not None)) and found:
                weights, lines = found
                self._logger.lines = lines if self._context.is_main else []
                self._commit(Checkpoint(steps.stop, weights, {}))
                continue
            try:
                if stage.losses and self._loaded.splits_of(stage):  # Labels that are all "none of these" give none.
                    with explaining_a_full_gpu(stage):
                        self._run_stage(stage, steps, min(steps.stop, until))
                else:
                    self._solve_stage(stage, steps.stop)
            finally:
                self._context.heartbeat.stepping = False
            if common and self.step == steps.stop and self._context.is_main:
                common.save(self._state.weights, self._logger.lines)
        return self._state.weights

    def _solve_stage(self, stage: Stage[Any], step: int) -> None:
        """A stage with no losses needs no engine."""
        network, data = self._builder.network(self._state.weights).to(self._context.device), self._loaded.training
        self._logger.start_clock()
        if stage.prepare:
            with torch.no_grad():
                stage.prepare(network, data)
        self._logger.report_solved(step, stage.name, self._loaded.splits_of(stage))
        self._save(stage, Checkpoint(step, network.cpu().state_dict(), {}), hurried=False)

    def _run_stage(self, stage: Stage[Any], steps: range, end: int) -> None:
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

                saves = step % train.checkpoint_every == 0 or step == end
                stops = (saves or step % _STEPS_BETWEEN_STOP_CHECKS == 0) and any(self._context.gather(heartbeat.stop))
                saves = saves or stops
                if saves or step % train.log_every == 0:
                    self._logger.report(stage.name, train.lr * factor)
                if saves:
                    optimizer = engine.optimizer_state() if step < steps.stop else {}
                    self._save(
                        stage, Checkpoint(step, engine.weights(), optimizer), hurried=stops and step < steps.stop
                    )
                if stops:
                    raise Stopped(f"Stopped by SIGTERM, and saved at step {step}. Repeat the command to resume.")

    def _seed_dropout(self, step: int) -> None:
        seed = int(derive(self._config.seed, "dropout", step, self._context.rank)[0])
        if self._context.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _save(self, stage: Stage[Any], checkpoint: Checkpoint, hurried: bool) -> None:
        for name, tensor in checkpoint.weights.items():
            if (~tensor.isfinite() & (tensor != self._state.weights[name])).any():  # A mask may always be infinite.
                raise VdaError(f"The weight {name} is not finite at step {checkpoint.step}. Lower train.lr.")
        if not hurried and (validation := self._validate(stage, checkpoint.weights)):
            self._logger.log(checkpoint.step, stage.name, {f"{VALIDATION}{k}": v for k, v in validation.items()})
        self._commit(checkpoint)

    def _commit(self, checkpoint: Checkpoint) -> None:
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
        if not (held_out := self._loaded.training.held_out) or not stage.validate:
            return {}
        network = self._builder.network(weights).to(self._context.device)
        measures: dict[str, float] = defaultdict(float)
        for split in held_out:
            parts: dict[str, list[torch.Tensor]] = defaultdict(list)
            for videos in split.one_pass(self._context):
                assert isinstance(videos, LabelledVideos)
                for name, value in stage.validate(network, videos).items():
                    parts[name].append(value)
            for name, values in parts.items():
                own = self._context.sum(torch.stack(values).sum()).item()
                measures[name] += own * (len(split.rows) / sum(len(each.rows) for each in held_out))
                if len(self._loaded.training.sources) > 1:
                    measures[f"{split.domain.name}/{name}"] = own
        return measures


def _epoch_videos(loaded: LoadedJob, latest: Checkpoint | None) -> int:
    """The larger of the sources' and the targets' sizes.

    The target counts even if it is not used, so a baseline trains as long as a rival.

    A run that has begun keeps its length. Where its checkpoint gives none, only the videos that it uses were counted.
    """
    job, data = loaded.job, loaded.training
    used = max(sum(len(split.rows) for split in splits) for splits in (data.sources, data.targets))
    if latest:
        return latest.epoch_videos or used
    return max(used, sum(job.datasets[role].videos for role in job.roles("target")))
