"""What the ranks do for a trial: train to its next rung, and score it there."""

import time
from dataclasses import dataclass

from vda_dist.evaluation.label_free import Reference
from vda_dist.events import Listener, OfTrial
from vda_dist.search.evidence import gather_evidence
from vda_dist.search.folder import SearchFolder
from vda_dist.team import Team
from vda_dist.training.job import Job
from vda_dist.training.loop import Loop
from vda_dist.training.schedule import Plan
from vda_dist.training.worker import Worker


@dataclass(frozen=True)
class Reached:
    rung: str
    last: bool
    scores: dict[str, float]
    seconds: float


@dataclass(frozen=True)
class Advance:
    """It keeps no state: the trial's checkpoint says where it is. `pauses` is false if nothing may stop it early."""

    number: int
    job: Job
    folder: SearchFolder
    pauses: bool

    def __call__(self, team: Team, listen: Listener) -> Reached:
        began, job = time.perf_counter(), self.job
        worker = Worker(job, team, lambda event: listen(OfTrial(self.number, event)))
        loop = Loop(job.config, worker.assembly, worker.readers.splits, worker.run, team, worker.listen)
        points = rungs(loop.plan)
        until = next((step for step in points if step > loop.step and self.pauses), loop.total_steps)
        network = worker.assembly.network(loop.run(until, self.folder.stages)).to(team.device)

        evidence = gather_evidence(network, worker)
        last = loop.step == loop.total_steps
        if last and team.leads:
            evidence.save(worker.run.evidence_file)
        scores = evidence.scores(Reference.load(self.folder.reference_file))
        return Reached(points[loop.step], last, scores, time.perf_counter() - began)


def rungs(plan: Plan) -> dict[int, str]:
    """The steps at which a trial may be judged, each named by the stages that lead to it.

    They are the ends of the stages that leave a model for the target, and the middle of a method's only such stage.
    """
    points = {}
    own = [stage for stage, _ in plan if stage.predicts and stage.name != "self_training"]
    for count, (stage, steps) in enumerate(plan, start=1):
        name = " > ".join(earlier.name for earlier, _ in plan[:count])
        if len(own) == 1 and stage is own[0] and len(steps) > 1:
            points[steps.start + len(steps) // 2] = f"half of {name}"
        if stage.predicts or count == len(plan):
            points[steps.stop] = name
    return points
