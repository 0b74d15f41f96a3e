"""What every rank checks before it trains: that it reaches the job's storage, and that DALI decodes correctly."""

import socket

import numpy as np

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.markers import markers_in
from vda_dist.core.storage import Location
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.decoding.check import DaliFault, compare_with_pyav, instead_of_dali
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.loading.streams import Stream, StreamOpener
from vda_dist.training.job import Job
from vda_dist.video.view_plan import plan_views
from vda_dist.video.views import DecoderName, Rows

_VIDEOS_COMPARED = 2  # Of each form in which a dataset holds them
_VIDEOS_SEARCHED = 1000
_checked: dict[tuple[str, bool], DecoderName] = {}


def check_rank(job: Job, stream: Stream, opener: StreamOpener) -> DecoderName:
    """Check this rank's storage and decoder, and return the decoder that works on all ranks. Every rank must call this.

    A process does this once for a job, and not again for each of its trials.
    """
    uses_cache = job.config.caches_features or bool(job.boxes)
    known = opener.context.gather(_checked.get((job.id, uses_cache)))
    if known[0] and len(set(known)) == 1:
        return known[0]
    who = f"worker {opener.context.rank} on {socket.gethostname()}"
    _check_data_and_output(job, who)
    if uses_cache:
        _check_cache(job.cache, opener.context, who)
    decoder = job.decoder
    faults = opener.context.gather(_dali_fault(job, stream, opener.context, who) if decoder == "dali" else None)
    fault = next(filter(None, faults), None)
    if fault:  # All ranks change their decoder together, as they fill one cache.
        decoder = instead_of_dali(fault, job.config.loader.decoder, "loader.decoder", opener.listen)
    _checked[job.id, uses_cache] = decoder
    return decoder


def _check_data_and_output(job: Job, who: str) -> None:
    """Refuse data or an output that this rank cannot reach, which would otherwise fail hours later."""
    for role, dataset in job.datasets.items():
        try:
            with dataset.first_file.open() as shard:
                shard.read(1)
        except OSError as error:
            raise UserError(f"{role}: {who} cannot read {dataset.location}. Use a shared disk or a URI.") from error
    output = job.run.location
    if not output.names():
        raise UserError(f"output: {who} cannot see {output}. Use a shared disk or a URI.")
    output.check_writable(f"output, for {who}")


def _check_cache(cache: Location, context: DistributedContext, who: str) -> None:
    """Refuse a cache that the ranks do not share. It is shared if they all find a file that the first has just made."""
    cache.check_writable(f"cache, for {who}")
    if context.world_size == 1:
        return
    with markers_in([cache] if context.is_main else []) as markers:
        finds_marker = all(marker.is_file() for marker in context.broadcast(list(markers.values())))
        workers_without = [worker for worker in context.gather(None if finds_marker else who) if worker]
    if workers_without:
        raise UserError(
            f"cache: {workers_without[0]} does not share {cache} with worker 0. Set cache= to a shared disk or a URI."
        )


def _dali_fault(job: Job, stream: Stream, context: DistributedContext, who: str) -> str | None:
    """Decode a few videos of each domain with DALI and PyAV, and return what went wrong, or None if they agree."""
    settings = DecodeSettings(stream.sampling.size, stream.mean, stream.std, context.device, context.threads)
    for role in (*job.roles("source"), *job.roles("target")):
        dataset = job.datasets[role]
        index = dataset.index()
        rows = _rows_of_both_forms(dataset)
        views = plan_views(index.frame_counts[rows], index.aspects[rows], stream.sampling, None)
        try:
            compare_with_pyav(settings, index.read(rows), views)
        except DaliFault as fault:
            return f"For {who}, {fault}"
    return None


def _rows_of_both_forms(dataset: Dataset) -> Rows:
    """Return the rows of a few copied videos and of a few encoded ones. Only the former can have B-frames."""
    is_copied = np.array(dataset.first(_VIDEOS_SEARCHED).column("copied"), bool)
    copied = np.flatnonzero(is_copied)
    encoded = np.flatnonzero(~is_copied)
    return np.concatenate([copied[:_VIDEOS_COMPARED], encoded[:_VIDEOS_COMPARED]])
