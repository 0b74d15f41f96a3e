"""The one loop. Every rank runs it, for every method."""

import time
from collections import defaultdict
from contextlib import closing
from itertools import chain
from typing import Any

import torch

from vda_dist.assembly import Assembly
from vda_dist.config import Config
from vda_dist.data.batch import LabelledVideos
from vda_dist.data.loader import training_batches
from vda_dist.data.plan import derive
from vda_dist.errors import Stopped, VdaError
from vda_dist.events import Listener, Note, Saved
from vda_dist.methods.base import Passes, Stage
from vda_dist.models.weights import Weights
from vda_dist.run_folder import RunFolder
from vda_dist.storage import Location
from vda_dist.team import Team
from vda_dist.training import checkpoints, schedule
from vda_dist.training.checkpoints import Checkpoint
from vda_dist.training.engine import Engine
from vda_dist.training.journal import Journal
from vda_dist.training.shared_stages import SharedStage
from vda_dist.training.splits import Splits

_STEPS_BETWEEN_STOP_CHECKS = 10


class Loop:
    def __init__(
        self, config: Config, assembly: Assembly, splits: Splits, run: RunFolder, team: Team, listen: Listener
    ) -> None:
        self._config, self._assembly, self._splits = config, assembly, splits
        self._run, self._team, self._listen = run, team, listen
        self._passes = Passes(splits.training, splits.classes, team, listen)
        self.plan = schedule.plan_of(config, splits.largest)
        self.total_steps = self.plan[-1][1].stop
        self._state = checkpoints.load_latest(run.checkpoints) or Checkpoint(0, assembly.network().state_dict(), {})
        self._journal = Journal(run, self.step, self.total_steps, team, listen)
        if 0 < self.step < self.total_steps:
            listen(Note(f"Resuming from step {self.step} of {self.total_steps}."))

    @property
    def step(self) -> int:
        """That of the latest checkpoint."""
        return self._state.step

    def run(self, until: int | None = None, shared: Location | None = None) -> Weights:
        """Go on to step `until`, or to the end, and return the network's weights.

        A stage that is in the folder `shared` is taken whole from there, even if it ends after `until`.
        """
        until = until or self.total_steps
        for count, (stage, steps) in enumerate(self.plan, start=1):
            if self.step >= min(steps.stop, until):
                continue
            common = shared and count < len(self.plan) and SharedStage.after(self.plan[:count], self._config, shared)
            if common and self._team.gather(common.exists())[0]:
                weights, lines = common.load(self._state.weights)
                self._journal.lines = lines if self._team.leads else []
                self._commit(Checkpoint(steps.stop, weights, {}))
                continue
            try:
                self._run_stage(stage, steps, min(steps.stop, until))
            finally:
                self._team.pulse.stepping = False
            if common and self.step == steps.stop and self._team.leads:
                common.save(self._state.weights, self._journal.lines)
        return self._state.weights

    def _run_stage(self, stage: Stage[Any], steps: range, end: int) -> None:
        config, train, start = self._config, self._config.train, self._state.step
        network = self._assembly.network(self._state.weights)
        if stage.prepare and start == steps.start:
            with torch.no_grad():
                stage.prepare(network.to(self._team.device), self._passes)

        scheduled = stage.schedule_steps(steps)
        splits = [self._splits.training[domain] for domain in stage.domains]
        with (
            closing(Engine(network.cpu(), stage, config, self._team)) as engine,
            closing(training_batches(splits, range(start, end), scheduled, config, self._team)) as prefetched,
        ):
            first = next(prefetched)
            batches = chain([first], prefetched)
            if start > steps.start:
                engine.restore_optimizer(self._state.optimizer, start - steps.start, first.batch)
            self._journal.start_clock()
            pulse = self._team.pulse
            pulse.stepping = True
            for step in range(start + 1, end + 1):
                factor = stage.lr_scale * schedule.rate_factor(train, step - 1, scheduled)
                engine.set_rate(factor)
                self._seed_dropout(step)
                for _ in range(train.accumulation):
                    asked = time.perf_counter()
                    loaded = next(batches)
                    waited = time.perf_counter() - asked
                    pulse.meetings += 1
                    self._journal.add(step, engine.learn(loaded.batch), loaded, waited)

                saves = step % train.checkpoint_every == 0 or step == end
                stops = (saves or step % _STEPS_BETWEEN_STOP_CHECKS == 0) and any(self._team.gather(pulse.stop))
                saves = saves or stops
                if saves or step % train.log_every == 0:
                    self._journal.report(stage.name, train.lr * factor)
                if saves:
                    optimizer = engine.optimizer_state() if step < steps.stop else {}
                    self._save(
                        stage, Checkpoint(step, engine.weights(), optimizer), hurried=stops and step < steps.stop
                    )
                if stops:
                    raise Stopped(f"Stopped by SIGTERM, and saved at step {step}. Repeat the command to resume.")

    def _seed_dropout(self, step: int) -> None:
        seed = int(derive(self._config.seed, "dropout", step, self._team.rank)[0])
        if self._team.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _save(self, stage: Stage[Any], checkpoint: Checkpoint, hurried: bool) -> None:
        for name, tensor in checkpoint.weights.items():
            if not tensor.isfinite().all():
                raise VdaError(f"The weight {name} is not finite at step {checkpoint.step}. Lower train.lr.")
        if not hurried and (validation := self._validate(stage, checkpoint.weights)):
            self._journal.note(checkpoint.step, stage.name, {f"validation/{k}": v for k, v in validation.items()})
        self._commit(checkpoint)

    def _commit(self, checkpoint: Checkpoint) -> None:
        self._journal.write()
        if self._team.leads:
            checkpoints.save(self._run.checkpoints, checkpoint)
            self._journal.draw()
        self._team.barrier()  # No rank may end the job while the first is writing.
        self._state = checkpoint
        self._listen(Saved(checkpoint.step))
        self._journal.start_clock()

    @torch.no_grad()
    def _validate(self, stage: Stage[Any], weights: Weights) -> dict[str, float]:
        if not len(self._splits.validation.rows):
            return {}
        network = self._assembly.network(weights).to(self._team.device)
        parts: dict[str, list[torch.Tensor]] = defaultdict(list)
        for videos in self._splits.validation.one_pass(self._team):
            assert isinstance(videos, LabelledVideos)
            for name, value in stage.validate(network, videos).items():
                parts[name].append(value)
        return {name: self._team.sum(torch.stack(values).sum()).item() for name, values in parts.items()}
