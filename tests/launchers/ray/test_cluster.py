"""Jobs on a head and two worker hosts that share no disk, with a token, a real S3 server and Prometheus."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
import yaml

from tests.cluster import separate_hosts
from tests.hosts import pid_on_its_host
from tests.servers import fetch
from tests.support import ROOT, assert_same_weights, final_weights, published_tiny, train_inline, tune_inline
from vda_dist.inference.predictor import Predictor

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]
WORKER = "ray::RayTrainWorker"
EXACT = ["model.dropout=0", "train.optimizer=sgd"]  # Under these, the number of workers changes only the rounding.
ENDLESS = ["train.steps=100000", "train.checkpoint_every=100000"]
# `vda`, looking for more room and speaking of a wait every second
IMPATIENT = """
from vda_dist.launchers.ray import train, waiting
train._SECONDS_BETWEEN_GROWTHS = waiting.SECONDS_BETWEEN_NOTES = 1
import vda_dist.__main__
"""


@pytest.fixture(scope="module")
def footage(videos, tmp_path_factory):
    """The folders `source` and `target`: a few clips of UT-Interaction if they are at hand, or else generated ones."""
    if "VDA_TEST_DATA" not in os.environ:
        return videos
    folder = tmp_path_factory.mktemp("footage")
    for role, name in (("source", "set1"), ("target", "set2")):
        for action in ("hug", "kick", "point"):
            (folder / role / action).mkdir(parents=True)
            for clip in sorted(Path(os.environ["VDA_TEST_DATA"], "ut_interaction", name, action).iterdir())[:5]:
                shutil.copyfile(clip, folder / role / action / clip.name)
    return folder


@pytest.fixture(scope="module")
def cluster(footage, tmp_path_factory):
    with separate_hosts(tmp_path_factory.mktemp("hosts")) as cluster:
        for role in ("source", "target"):
            cluster.bucket.upload(footage / role, role)
        yield cluster


@pytest.fixture
def local(settings, footage):
    """The settings of a run on the same videos in this process."""
    return [*settings, f"source={footage / 'source'}", f"target={footage / 'target'}"]


def in_the_bucket(run, cache="cache"):
    folders = {"source": "source", "target": "target", "cache": cache, "output": run}
    return [f"{key}=s3://bucket/{folder}" for key, folder in folders.items()]


def saved_step(cluster, run):
    manifests = [re.fullmatch(r"step-(\d+)/manifest.json", key) for key in cluster.bucket.keys(f"{run}/checkpoints")]
    return max((int(manifest[1]) for manifest in manifests if manifest), default=0)


def since(words, job):
    return job.output.partition(words)[2]


@pytest.mark.slowest
def test_a_job_says_what_it_waits_for_and_saves_as_hosts_come_and_go(cluster, settings, tmp_path):
    """Only the driver has the backbone's weights."""
    first, second = cluster.workers
    cluster.leave(first, second)
    command = ["train", *settings, *in_the_bucket("elastic"), *ENDLESS, "cluster.autoscale=true", "cluster.device=cpu"]
    command += [published_tiny(cluster.head.disk / "hub", settings)]
    options = {"program": [sys.executable, "-c", IMPATIENT], "env": {"HF_HUB_CACHE": "/tmp/hub"}}

    with cluster.drive(tmp_path / "first", *command, "cluster.workers=[1,2]", **options) as job:
        waiting = r"Waiting for a task that needs 1 CPU, for \d+ s now. The cluster has 1 node, with 0 of 0 CPUs"
        job.until(lambda: len(re.findall(waiting, job.output)) > 1)
        cluster.join(first)
        job.until(lambda: "videos/s" in job.output)
        cluster.join(second)
        job.until(lambda: "Resuming from step" in since("Going on with 2 workers", job))
        cluster.nodes[second].process.children()[0].terminate()
        job.until(lambda: "videos/s" in since("Resuming from step", job).partition("Going on with 1 worker")[2])
        job.process.children()[0].terminate()
        output = job.ends_with(143)
    assert "There is room for more workers" in output and "A node is about to go" in output
    assert "A worker was lost" not in output
    step = int(re.search(r"saved at step (\d+)", output)[1])
    assert step == saved_step(cluster, "elastic") > 0

    cluster.leave(second)
    command += ["cluster.workers=2", "cluster.stall_seconds=25"]
    with cluster.drive(tmp_path / "second", *command, **options) as job:
        waiting = r"Waiting for 2 workers that each need 1 CPU, for \d+ s now. The cluster has 2 nodes, with . of 1 CPU"
        job.until(lambda: re.search(waiting, job.output))
        cluster.join(second)
        job.until(lambda: "videos/s" in job.output)
        (frozen,) = second.processes(WORKER)
        name = f"(process {pid_on_its_host(frozen)} on worker-2) made no progress"
        frozen.suspend()
        output = job.ends_with(1)
    psutil.wait_procs([frozen], timeout=0)
    if frozen.is_running():
        frozen.kill()
    assert f"Resuming from step {step} " in output
    assert re.search(rf"Stalled: rank \d {re.escape(name)}", output)


def test_doctor_visits_every_node_and_tells_which_folders_they_share(cluster, tmp_path):
    cluster.join(*cluster.workers)
    with cluster.drive(tmp_path / "log", "doctor", "s3://bucket/cache", "/tmp/own") as doctor:
        output = doctor.ends_with(1)
    assert len(re.findall(r"ok +Node .*: Storage s3://bucket/cache.* is shared", output)) == 3
    assert sorted(re.findall(r"\((\S+)\): Storage /tmp/own.* does not share", output)) == ["worker-1", "worker-2"]
    assert len(re.findall(r"ok +.*DALI on cpu: vp9 frames differ from PyAV's by [0-3]\.", output)) == 4
    assert not (cluster.head.disk / "own").exists()


def test_what_the_nodes_do_not_share_is_refused_before_packing(cluster, settings, footage, tmp_path):
    cluster.join(*cluster.workers)
    shutil.copytree(footage / "target", cluster.head.disk / "night")
    command = ["train", *settings, "source=s3://bucket/source", "target=/tmp/night", "cache=/tmp/cache"]
    with cluster.submit(tmp_path / "relative", *command, "output=runs/lost") as job:
        assert "output: a relative path lies in Ray's temporary copy" in job.ends_with(1)
    with cluster.drive(tmp_path / "unshared", *command, "output=/tmp/run") as job:
        output = job.ends_with(2)
    assert re.search(r"target: the node worker-\d does not have /tmp/night/", output)
    for key, folder in (("output", "/tmp/run"), ("cache", "/tmp/cache")):
        assert re.search(rf"{key}: the node worker-\d does not share the folder {folder}\.", output)
    assert "Packing" not in output
    with cluster.drive(tmp_path / "pack", "pack", "s3://bucket/source", "/tmp/packed") as job:
        assert re.search(r"output: the node worker-\d does not share the folder /tmp/packed\.", job.ends_with(2))
    hosts = (cluster.head, *cluster.workers)
    assert not any((host.disk / name).exists() for host in hosts for name in ("run", "packed"))
    assert not any((host.disk / "cache").exists() for host in cluster.workers)


def start_prometheus(host, log):
    """Start Prometheus with the configuration that the docs give, and return a function that queries it."""
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)
    config = yaml.safe_load(text.replace("HEAD", "head")) | {"global": {"scrape_interval": "1s"}}
    (host.disk / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(ROOT / "cluster/prometheus/alerts.yml", host.disk)
    host.start(log, "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data")

    def query(expression):
        answer = host.call(fetch, f"http://127.0.0.1:9090/api/v1/query?query={quote(expression)}")
        return json.loads(answer)["data"]["result"]

    return query


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_sava_from_raw_videos_survives_the_loss_of_a_worker_a_host_and_its_driver(cluster, local, footage, tmp_path):
    first, second = cluster.workers
    cluster.join(first, second)
    query = start_prometheus(cluster.network["monitor"], tmp_path / "prometheus")
    settings = [*local, *EXACT, "method=sava", "sampling.clips=3", "backbone.frozen=block1", "train.steps=24"]
    settings += ["train.checkpoint_every=2", "train.log_every=1"]
    command = ["train", *settings, *in_the_bucket("sava", cache="new-cache"), "engine.zero=3", "cluster.workers=[1,2]"]
    command += ["metrics.host=0.0.0.0", "metrics.port=9400"]

    def saves_again(job, words=""):
        job.until(lambda: not words or "Resuming" in since(words, job))
        before = saved_step(cluster, "sava")
        job.until(lambda: saved_step(cluster, "sava") > before)

    with cluster.submit(tmp_path / "first", *command) as job:
        saves_again(job)
        assert second.processes(WORKER)
        first.processes(WORKER)[0].kill()
        saves_again(job, "Going on with 2 workers")
        cluster.lose(second)
        job.until(lambda: query('vda_restarts_total{instance="head:9400", run="sava"} == 2'))
        assert sorted(row["metric"]["rank"] for row in query("vda_videos_total > 0")) == ["0", "1"]
        saves_again(job, "Going on with 1 worker")
        (driver,) = (process for process in cluster.head.processes("vda_dist train") if process.cmdline()[1] == "-m")
        driver.kill()
        logs = job.ends_with(1)
    assert "result.json" not in cluster.bucket.keys("sava")
    cluster.join(second)
    with cluster.submit(tmp_path / "second", *command) as job:
        train_inline(settings, tmp_path / "unbroken")
        logs += job.ends_with(0)
    assert "Waiting to see whether that job is alive" in logs and "Resuming" in job.output

    run = cluster.bucket.download("sava", tmp_path / "sava")
    assert_same_weights(final_weights(run), final_weights(tmp_path / "unbroken"))
    assert Predictor(run).evaluate(footage / "source") == Predictor(tmp_path / "unbroken").evaluate(footage / "source")
    stored = b"".join(file.read_bytes() for file in run.rglob("*") if file.is_file()) + logs.encode()
    assert b"test-secret-key" not in stored and cluster.token.encode() not in stored


@pytest.mark.slowest
def test_trials_on_two_hosts_each_choose_as_inline_ones_do_and_free_the_cluster(cluster, local, tmp_path):
    """The source is packed beforehand, by the cluster."""
    cluster.join(*cluster.workers)
    with cluster.submit(tmp_path / "pack", "pack", "s3://bucket/source", "s3://bucket/packed") as job:
        job.ends_with(0)
    settings = [*local, *EXACT, "search.trials=2", "pack.copy=false"]
    command = ["tune", *settings, *in_the_bucket("search"), "source=s3://bucket/packed"]
    with cluster.submit(tmp_path / "tune", *command, "cluster.workers=2", "engine.zero=3") as job:
        expected = tune_inline(settings, tmp_path / "inline")
        job.ends_with(0)

    search = cluster.bucket.download("search", tmp_path / "search")
    leaderboard = json.loads((search / "result.json").read_text())["search"]["leaderboard"]
    assert [row["trial"] for row in leaderboard] == [row["trial"] for row in expected["search"]["leaderboard"]]
    assert_same_weights(final_weights(search / "trials/001"), final_weights(tmp_path / "inline/trials/001"))
    assert {group["state"] for group in cluster.state("placement_groups")} == {"REMOVED"}


GPU_TASKS = """
import os, signal
from vda_dist.launchers.factory import make_launcher

def work(_):
    print("chatter of some library\\nNCCL WARN no device found", flush=True)
    return os.getpid()

with make_launcher("ray") as launcher:
    print("processes:", len(set(launcher.map(work, range(2), gpu=True))))
    signal.pause()
"""


def test_a_task_with_a_gpu_waits_for_one_has_its_own_process_and_shows_nccls_messages(cluster, tmp_path):
    host = cluster.workers[-1]
    cluster.leave(host)
    with cluster.drive(tmp_path / "log", program=[sys.executable, "-c", GPU_TASKS]) as job:
        cluster.join(host, gpus=1)
        job.until(lambda: "processes: 2" in job.output and f" on {host.address}) NCCL WARN no device" in job.output)
    cluster.leave(host)
    assert "chatter" not in job.output
