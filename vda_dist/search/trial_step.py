"""What the ranks do for a trial: train to its next rung, and score it there.

A rung is a step at which a trial is compared with the others of its method, and may be stopped.
"""

import time
from dataclasses import dataclass

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import Listener, TrialEvent
from vda_dist.evaluation.label_free import Reference
from vda_dist.evaluation.referee import Referee
from vda_dist.search.folder import SearchFolder
from vda_dist.search.predictions import predict_for_scoring
from vda_dist.training import outputs
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.training.schedule import Plan
from vda_dist.training.trainer import Trainer


@dataclass(frozen=True)
class RungResult:
    """What a trial has reached at a rung."""

    rung: str  # The rung's name
    last: bool  # Whether the trial has finished
    scores: dict[str, float]
    seconds: float  # Since the rung before


@dataclass(frozen=True)
class TrialStep:
    """Trains a trial to its next rung, and scores it. It keeps no state: the trial's checkpoint says where it is."""

    number: int
    job: Job
    folder: SearchFolder
    pauses: bool  # False for a trial that is never stopped early, which so trains to its end at once

    def __call__(self, context: DistributedContext, listen: Listener) -> RungResult:
        start_time = time.perf_counter()
        loaded = LoadedJob(self.job, context, lambda event: listen(TrialEvent(self.number, event)))
        trainer = Trainer(loaded)
        rung_names = rungs(trainer.plan)
        later_rungs = [step for step in rung_names if step > trainer.step]
        until = later_rungs[0] if self.pauses and later_rungs else trainer.total_steps
        weights = trainer.run(until, self.folder.stages)

        network = loaded.builder.network(weights).to(context.device)
        predictions = predict_for_scoring(network, loaded)
        is_last = trainer.step == trainer.total_steps
        if is_last:
            outputs.save_model(loaded, weights, whole=False)
            if context.is_main:
                predictions.save(self.job.run.predictions_file)
                self.job.run.write_result(outputs.result_of(loaded, trainer.total_steps))

        referee = Referee.load(self.folder.referee_file)
        reference = Reference.load(self.folder.reference_file)
        source_accuracy = outputs.last_validation(self.job.run).get("accuracy")
        scores = predictions.scores(referee, reference, source_accuracy)
        return RungResult(rung_names[trainer.step], is_last, scores, time.perf_counter() - start_time)


def rungs(plan: Plan) -> dict[int, str]:
    """Return the steps at which a trial may be judged, each named by the stages that lead to it.

    They are the ends of the stages that leave a model for the target. If a method has only one such stage, the middle
    of that stage is a rung too.
    """
    predicting_stages = [stage for stage, _ in plan if stage.predicts and not stage.appended]
    names = {}
    for count, (stage, steps) in enumerate(plan, start=1):
        name = " > ".join(earlier.name for earlier, _ in plan[:count])
        is_the_only_one = len(predicting_stages) == 1 and stage is predicting_stages[0]
        if is_the_only_one and len(steps) > 1:
            names[steps.start + len(steps) // 2] = f"half of {name}"
        if stage.predicts or count == len(plan):
            names[steps.stop] = name
    return names
