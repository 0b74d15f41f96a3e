"""What is made of a trained network: the model file, the report's data, the result and the test score."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace

import numpy as np

from vda_dist.core.events import Note
from vda_dist.data.domains import titles_of
from vda_dist.data.footage import Footage
from vda_dist.data.loading.split import Split
from vda_dist.evaluation.accuracy import Answers, Score, score_answers
from vda_dist.evaluation.comparison import Comparison, Review, TargetUse
from vda_dist.evaluation.rejection import reject_background
from vda_dist.evaluation.verdict import verdict_without_labels
from vda_dist.inference.passes import probabilities_and_features
from vda_dist.inference.report.collect import collect_report_data
from vda_dist.methods.base import Network
from vda_dist.methods.encoder import encoders_of
from vda_dist.models.weights import Weights
from vda_dist.runs.cameras import Camera
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.metrics import VALIDATION
from vda_dist.runs.model_extras import ModelExtras
from vda_dist.runs.model_file import SavedModel
from vda_dist.runs.result import DomainRow, RunResult
from vda_dist.training.calibration import fit_cameras, fit_temperature, remember_source
from vda_dist.training.loaded_job import VIDEOS_HELD, LoadedJob


def save_model(loaded: LoadedJob, weights: Weights, whole: bool = True) -> None:
    """Every rank must call it, and the main one writes the file."""
    job, network = loaded.job, loaded.builder.network(weights).to(loaded.context.device)
    network.fitted_temperature = fit_temperature(loaded, network)
    memory = remember_source(loaded, network, with_statistics=whole)
    extras = ModelExtras(fit_cameras(loaded, network, memory), memory, job.class_vectors, _taught(loaded))
    if not loaded.context.is_main:
        return
    deployed, seconds = loaded.builder.deployed(network, whole), job.source_seconds
    packing = seen.packing if (seen := job.target or job.source) else job.config.pack
    saved = SavedModel(deployed.state_dict(), job.classes, packing, seconds, whole, network.fitted_temperature, extras)
    replace(saved, still_classes=job.still_classes, backbone=job.backbone_fingerprint).save(
        job.run.model_file, job.cache
    )


def _taught(loaded: LoadedJob) -> Footage | None:
    parts = [Footage.of(loaded.job.datasets[role], loaded.listen) for role in loaded.job.roles("target_labels")]
    if loaded.start and (earlier := loaded.start.saved.extras.taught):
        parts.append(earlier)
    return Footage.joined(parts) if parts else None


def save_report_data(loaded: LoadedJob, weights: Weights) -> None:
    """Every rank must call it."""
    job, network = loaded.job, loaded.builder.network(weights).to(loaded.context.device)
    if not (splits := [*loaded.training.sources, *loaded.targets()]):
        return
    data = collect_report_data(network, loaded.builder, splits, job.datasets[splits[-1].domain.name], loaded.opener)
    if loaded.context.is_main:
        data.save(job.run.report_data_file)


def result_of(loaded: LoadedJob, steps: int, reviews: Mapping[str, Review] | None = None) -> RunResult:
    """`reviews` are by the name of a target."""
    job, config, data, reviews = loaded.job, loaded.job.config, loaded.training, reviews or {}
    kinds = {"source": data.sources, "target": data.targets, "target_labels": data.target_labels}
    videos = {kind: _count(splits) for kind, splits in kinds.items() if splits} | {"validation": _count(data.held_out)}
    validation = last_validation(job.run)
    result = RunResult(config.method.name, config.backbone.name, config.seed, steps, job.classes, videos, validation)
    if len(job.roles("source")) > 1 or len(job.roles("target")) > 1:
        rows = [_row(loaded, name, title, reviews.get(name), validation) for name, title in titles_of(config).items()]
        result = replace(result, domains=rows)
    if reviews:
        use = TargetUse(*map(sum, zip(*(astuple(review.use) for review in reviews.values()), strict=True)))
        result = replace(result, target_use=use)
    if comparisons := [review.comparison for review in reviews.values() if review.comparison]:
        result = replace(result, verdict=verdict_without_labels(Comparison.together(comparisons)))
    return result


def _row(loaded: LoadedJob, name: str, title: str, review: Review | None, validation: Mapping[str, float]) -> DomainRow:
    data = loaded.training
    return DomainRow(
        domain=name,
        name=title,
        videos=loaded.job.datasets[name].videos,
        held_out=_count([split for split in data.held_out if split.domain.name == name]),
        held_out_top1=validation.get(
            f"{name}/accuracy", validation.get("accuracy") if name == "source" and len(data.sources) == 1 else None
        ),
        labelled=_count([split for split in data.target_labels if split.domain.name == name]),
        use=review.use if review else None,
        verdict=verdict_without_labels(review.comparison).kind if review and review.comparison else None,
    )


def _count(splits: Sequence[Split]) -> int:
    return sum(len(split.rows) for split in splits)


def last_validation(run: RunFolder) -> dict[str, float]:
    """The latest value of each measure that any stage took on the held-out source videos."""
    logged = (item for line in run.metrics() for item in line.values.items())
    return {name.removeprefix(VALIDATION): value for name, value in logged if name.startswith(VALIDATION)}


def review_targets(loaded: LoadedJob, weights: Weights) -> dict[str, Review]:
    """What the network can say of each target, with the still windows counted in. Every rank must call it."""
    network, titles, reviews = (
        loaded.builder.network(weights).to(loaded.context.device),
        titles_of(loaded.job.config),
        {},
    )
    for split in loaded.training.targets:
        if not (review := loaded.builder.recipe.review(network, split, loaded.training)):
            continue
        name, use, comparison = split.domain.name, review.use, review.comparison
        still = loaded.job.still_beside(name, use.videos)
        use = replace(use, videos=use.videos + still, idle=use.idle + still)
        reviews[name] = Review(use, comparison and replace(comparison, idle=comparison.idle + still))
        if use.kept < use.videos:
            left_out = f"{use.idle} are idle, and {use.foreign} are unlike the source"
            of = f" of {titles[name]}" if len(loaded.training.targets) > 1 else ""
            loaded.listen(Note(f"Adapting kept {use.kept} of {use.videos} target videos or windows{of}: {left_out}."))
    return reviews


def score_on_test(loaded: LoadedJob, network: Network, cameras: Sequence[Camera] = ()) -> Score:
    """Every rank must call it. Without `cameras`, every video that is not taken for background fits."""
    job, config, context, test = loaded.job, loaded.job.config, loaded.context, loaded.job.datasets["test"]
    network, guesses, misfits = network.to(context.device), np.zeros(test.videos, np.int64), np.zeros(test.videos)
    for split in loaded.by_camera(loaded.unlabelled("test"), encoders_of(network)[-1]):
        gate = cameras[loaded.builder.targets.index(split.domain)].gate if cameras else None
        for rows in np.array_split(split.rows, -(-len(split.rows) // VIDEOS_HELD)):
            probabilities, features = probabilities_and_features(
                network, replace(split, rows=rows), context, loaded.listen
            )
            misfit = gate.rejection_score(features, probabilities) if gate else np.zeros(len(features))
            guesses[rows] = probabilities.argmax(1)
            misfits[rows] = reject_background(misfit, probabilities, job.classes, config.background)
    answers = Answers(guesses, misfits, config.sensitivity)
    return score_answers(answers, test.column("label"), job.classes, test.skipped, config.open_set, config.background)
