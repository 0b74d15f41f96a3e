"""Choosing a launcher. Each is imported only when it is chosen."""

import os
from collections.abc import Sequence

from vda_dist.config.schema import Cluster, Config
from vda_dist.launchers.base import Launcher

_MOST_CORES = 15  # With more, a search gains from preparing its data on several workers.


def make_launcher(kind: str) -> Launcher:
    if kind == "inline":
        from vda_dist.launchers.inline import InlineLauncher

        return InlineLauncher()
    from vda_dist.launchers.ray.launcher import RayLauncher

    return RayLauncher()


def launcher_for(configs: Sequence[Config], gains_from_ray: bool = False) -> Launcher:
    """Return the launcher that the runs name. For `auto` that is Ray, unless they are faster in this process."""
    import torch.distributed as dist

    from vda_dist.launchers.inline import InlineLauncher
    from vda_dist.launchers.ray.start import names_a_cluster
    from vda_dist.methods.recipe import Recipe

    if configs[0].cluster.launcher != "auto":
        return make_launcher(configs[0].cluster.launcher)
    if dist.is_torchelastic_launched() or int(os.environ.get("WORLD_SIZE", 1)) > 1:  # The workers are running already.
        return InlineLauncher()
    clusters = {config.cluster for config in configs}
    if gains_from_ray or names_a_cluster() or not all(map(_is_one_unwatched_worker, clusters)):
        return make_launcher("ray")
    if not any(Recipe.of(config).draws_views for config in configs):
        return InlineLauncher(needs_a_group=False)
    # DeepSpeed keeps to the first process group and the first kind of device that it meets in a process.
    backends = {"nccl" if _gpus_for(cluster) else "gloo" for cluster in clusters}
    if dist.is_initialized():
        backends.add(dist.get_backend() if dist.get_world_size() == 1 else "the caller's")
    return make_launcher("inline" if len(backends) == 1 else "ray")


def search_gains_from_ray(configs: Sequence[Config]) -> bool:
    """Return whether trials of these methods gain from running side by side.

    Those that are solved in closed form on a small machine's CPU end before Ray has started.
    """
    from joblib import cpu_count

    from vda_dist.methods.recipe import Recipe

    is_slow = any(Recipe.of(config).draws_views or _gpus_for(config.cluster) for config in configs)
    return is_slow or cpu_count() > _MOST_CORES


def _is_one_unwatched_worker(cluster: Cluster) -> bool:
    """Return whether the job has one worker and no settings for restarts or stalls, which would need Ray's driver."""
    most_workers = _gpus_for(cluster) if cluster.workers == "auto" else cluster.most
    is_watched = (cluster.restarts, cluster.stall_seconds) != (Cluster.restarts, Cluster.stall_seconds)
    return most_workers <= 1 and not is_watched


def _gpus_for(cluster: Cluster) -> int:
    import torch

    return 0 if cluster.device == "cpu" else torch.cuda.device_count()
