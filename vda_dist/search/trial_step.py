"""What the ranks do for a trial: train to its next rung, and score it there."""

import time
from dataclasses import dataclass

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import Listener, OfTrial
from vda_dist.evaluation.label_free import Reference
from vda_dist.methods.vda.referee import Referee
from vda_dist.search.folder import SearchFolder
from vda_dist.search.predictions import predict_for_scoring
from vda_dist.training import outputs
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.training.schedule import Plan
from vda_dist.training.trainer import Trainer


@dataclass(frozen=True)
class RungResult:
    """A trial's scores at a rung, and the seconds that it took to get there from the rung before."""

    rung: str
    last: bool
    scores: dict[str, float]
    seconds: float


@dataclass(frozen=True)
class TrialStep:
    """Trains a trial to its next rung, and scores it. It keeps no state: the trial's checkpoint says where it is.

    `pauses` is false for a trial that is never stopped early, which goes to its end at once.
    """

    number: int
    job: Job
    folder: SearchFolder
    pauses: bool

    def __call__(self, context: DistributedContext, listen: Listener) -> RungResult:
        began = time.perf_counter()
        loaded = LoadedJob(self.job, context, lambda event: listen(OfTrial(self.number, event)))
        trainer = Trainer(loaded)
        points = rungs(trainer.plan)
        until = next((step for step in points if step > trainer.step and self.pauses), trainer.total_steps)
        weights = trainer.run(until, self.folder.stages)
        network = loaded.builder.network(weights).to(context.device)

        predictions = predict_for_scoring(network, loaded)
        last = trainer.step == trainer.total_steps
        if last:
            outputs.save_model(loaded, weights, whole=False)
        if last and context.is_main:
            predictions.save(self.job.run.predictions_file)
            self.job.run.write_result(outputs.result_of(loaded, trainer.total_steps))
        referee, reference = Referee.load(self.folder.referee_file), Reference.load(self.folder.reference_file)
        scores = predictions.scores(referee, reference, outputs.last_validation(self.job.run).get("accuracy"))
        return RungResult(points[trainer.step], last, scores, time.perf_counter() - began)


def rungs(plan: Plan) -> dict[int, str]:
    """The steps at which a trial may be judged, each named by the stages that lead to it.

    They are the ends of the stages that leave a model for the target, and the middle of a method's only such stage.
    """
    points = {}
    own = [stage for stage, _ in plan if stage.predicts and not stage.appended]
    for count, (stage, steps) in enumerate(plan, start=1):
        name = " > ".join(earlier.name for earlier, _ in plan[:count])
        if len(own) == 1 and stage is own[0] and len(steps) > 1:
            points[steps.start + len(steps) // 2] = f"half of {name}"
        if stage.predicts or count == len(plan):
            points[steps.stop] = name
    return points
