"""What each rank does with a job: train, save the model, and only then look at the test videos."""

import socket
import uuid
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from vda_dist.assembly import Assembly
from vda_dist.cut_backbone import shared_backbone
from vda_dist.data.dataset import Dataset
from vda_dist.data.decode_check import compare_with_pyav
from vda_dist.data.video_index import shard_name
from vda_dist.errors import UserError
from vda_dist.evaluation.accuracy import score
from vda_dist.evaluation.inference import class_probabilities
from vda_dist.events import Listener
from vda_dist.methods.base import Network
from vda_dist.model_file import SavedModel
from vda_dist.report.sitting import take_portrait
from vda_dist.run_folder import RunFolder
from vda_dist.storage import Location
from vda_dist.team import Team
from vda_dist.training.job import Job
from vda_dist.training.loop import Loop
from vda_dist.training.splits import Readers

_VIDEOS_COMPARED = 2


class Worker:
    """A job as one rank has it. Every rank makes the same calls."""

    def __init__(self, job: Job, team: Team, listen: Listener) -> None:
        self.job, self.team, self.listen = job, team, listen
        self.run = RunFolder(Location.parse(job.config.output))
        self._prove_access()
        torch.set_num_threads(team.threads)
        backbone = shared_backbone(job.config)
        if backbone.fingerprint != job.backbone_fingerprint:
            raise UserError(f"backbone.weights={job.config.backbone.weights} differs between nodes. Use a shared file.")
        self.assembly = Assembly(job.config, len(job.source.classes), backbone, job.target.videos if job.target else 0)
        self.readers = Readers(job, self.assembly, team, listen)
        if job.decoder == "dali":
            self._check_decoder()

    def train(self) -> None:
        job, config, splits = self.job, self.job.config, self.readers.splits
        loop = Loop(config, self.assembly, splits, self.run, self.team, self.listen)
        weights = loop.run()
        if self.team.leads:
            deployed, seen = self.assembly.deployed(self.assembly.network(weights)), job.target or job.source
            SavedModel(deployed.state_dict(), job.source.classes, seen.packing, _usual_seconds(job.source)).save(
                self.run.model_file
            )
        if config.report:
            self._portray(self.assembly.network(weights).to(self.team.device))
        if self.team.leads:
            videos = {domain: len(split.rows) for domain, split in splits.training.items()}
            self.run.result_file.write_json(
                {
                    "method": config.method.name,
                    "backbone": config.backbone.name,
                    "seed": config.seed,
                    "steps": loop.total_steps,
                    "classes": job.source.classes,
                    "videos": videos | {"validation": len(splits.validation.rows)},
                    "validation": _last_validation(self.run),
                    "test": None,
                }
            )
        self.team.barrier()

    def _portray(self, network: Network) -> None:
        job, splits = self.job, {"source": self.readers.splits.training["source"]}
        if job.target:
            splits["target"] = self.readers.whole("target", views=1)
        shown = job.target or job.source
        clips = self.assembly.clips(shown.index(), job.decoder, self.team)
        portrait = take_portrait(network, self.assembly, splits, shown, clips, self.team)
        if self.team.leads:
            portrait.save(self.run.portrait_file)

    def test_score(self, network: Network) -> dict[str, Any]:
        assert self.job.test
        split = self.readers.whole("test", views=1)
        probabilities = class_probabilities(network.to(self.team.device), split, self.team, self.listen)
        return asdict(score(probabilities, self.job.test, self.job.source.classes))

    def _check_decoder(self) -> None:
        for role in ("source", "target"):
            if dataset := self.job.datasets.get(role):
                clips = self.assembly.clips(dataset.index(), self.job.decoder, self.team)
                rows = np.arange(min(dataset.videos, _VIDEOS_COMPARED))
                compare_with_pyav(clips.decoder, clips.index.read(rows), clips.views(rows, None))

    def _prove_access(self) -> None:
        """A path that only some nodes have would otherwise fail hours later, at a checkpoint or a rare shard."""
        who = f"worker {self.team.rank} on {socket.gethostname()}"
        for role, dataset in self.job.datasets.items():
            try:
                with (dataset.location / shard_name(0)).open() as shard:
                    shard.read(1)
            except OSError as error:
                raise UserError(f"{role}: {who} cannot read {dataset.location}. Use a shared disk or a URI.") from error
        if not self.run.location.names():
            raise UserError(f"output: {who} cannot see {self.run.location}. Use a shared disk or a URI.")
        self.run.location.check_writable(f"output, for {who}")
        if self.job.config.backbone.frozen or self.job.config.parts.motion or self.job.boxes:
            self._prove_the_cache_is_shared(who)
        self.team.barrier()

    def _prove_the_cache_is_shared(self, who: str) -> None:
        cache, team = self.job.cache, self.team
        cache.check_writable(f"cache, for {who}")
        if team.size == 1:
            return
        marker = cache / team.gather(f".{uuid.uuid4().hex}.probe")[0]
        if team.leads:
            marker.write(b"")
        team.barrier()
        blind = [each for each in team.gather(None if marker.is_file() else who) if each]
        if team.leads:
            marker.delete()
        if blind:
            raise UserError(
                f"cache: {blind[0]} has another {cache} than worker 0. Set cache= to a shared disk or a URI."
            )


def work(job: Job, team: Team, listen: Listener) -> None:
    worker = Worker(job, team, listen)
    run = worker.run
    if not team.gather(run.finished)[0]:
        worker.train()
    if job.test:
        network = worker.assembly.load(SavedModel.load(run.model_file), run.model_file)
        test = worker.test_score(network) | {"fingerprint": job.fingerprint("test")}
        if team.leads:
            run.result_file.write_json(run.result_file.read_json() | {"test": test})
        team.barrier()


def _last_validation(run: RunFolder) -> dict[str, Any]:
    """The latest value of each measure that any stage took on the held-out source videos."""
    logged = (item for line in run.metrics() for item in line.items())
    return {name.removeprefix("validation/"): value for name, value in logged if name.startswith("validation/")}


def _usual_seconds(dataset: Dataset) -> float:
    table = dataset.first(10_000).table("frames", "fps")
    return float(np.median(table["frames"].to_numpy() / table["fps"].to_numpy()))
