"""Settings from the command line, from files and from Python, and how they combine."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hydra import compose, initialize

from tests.support import configure
from vda_dist.api import gather
from vda_dist.config import presets
from vda_dist.config.parsing import parse_config
from vda_dist.config.plain import to_plain, to_yaml
from vda_dist.config.presets import choices
from vda_dist.config.settings import from_arguments
from vda_dist.core.errors import UserError

SAVA = ["method=sava", "method.shares.order=2", "backbone=resnet18", "backbone.frozen=layer3", "train.lr=0.002"]


@pytest.fixture
def read(tmp_path):
    """The config of some files' texts, with a command line on top."""

    def config(*texts, given=""):
        files = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text.encode())
        return parse_config(gather(files, from_arguments(given.split())))

    return config


@pytest.mark.parametrize(
    "text",
    [
        "method: sava\nmethod.shares.order: 2\nbackbone: resnet18\nbackbone.frozen: layer3\ntrain.lr: 2e-3\n",
        "method.name: sava\nmethod.shares.order: 2\nbackbone.name: resnet18\nbackbone.frozen: layer3\nmodel:\n"
        "#  hidden: 3\ntrain.lr: ${oc.env:NO_SUCH_NAME,0.002}\nseed: ${oc.env:NO_SUCH_NAME,0}",
        "method: {name: sava, shares: {order: 2}}\nbackbone: {name: resnet18, frozen: layer3}\ntrain: {lr: .002}",
        "\ufeff---\r\n# Mine\r\nmethod:\r\n  name: sava\r\n  shares.order: 2.0\r\nbackbone:\r\n  name: 'resnet18'\r\n"
        "  frozen: layer3  # The rest learns.\r\ntrain:\r\n  lr: 0.002\r\n",
    ],
)
def test_a_file_means_what_the_command_line_does(read, text):
    assert read(text) == configure(SAVA)


def test_python_settings_may_be_nested_or_dotted():
    nested = {"method": {"name": "sava", "shares": {"order": 2}}, "backbone": "resnet18", "backbone.frozen": "layer3"}
    assert parse_config(gather((), nested | {"train": {"lr": 0.002}})) == configure(SAVA)
    config = parse_config(gather((), {"classes": ["run, fast", 7], "cluster.workers": (1, 2)}, source=Path("${a},b")))
    assert (config.source, config.cluster.workers) == ("${a},b", (1, 2))
    assert config.classes == (("run, fast", "run, fast"), ("7", "7"))
    with pytest.raises(UserError, match=r"train\.lr is given twice"):
        gather((), {"train": {"lr": 1}, "train.lr": 2})


def test_later_files_and_then_the_command_line_win(read):
    config = read("seed: 1\ntrain: {lr: 0.1, epochs: 2}", "seed: 2\ntrain.lr: 0.2", given="seed=3 method=dann")
    assert (config.seed, config.train.lr, config.train.epochs, config.method.name) == (3, 0.2, 2, "dann")


def test_another_method_or_backbone_drops_the_earlier_ones_keys(read):
    file = "method: {name: sava, confidence: 0.5}\nbackbone: {name: resnet18, frozen: layer3}\nseed: 4"
    assert read(file, given="method=dann backbone=tiny") == configure(["method=dann", "backbone=tiny", "seed=4"])
    assert read(file, given="method=sava").method.confidence == 0.5


@pytest.mark.parametrize(
    "settings",
    [
        *([f"{group}={name}"] for group in presets.GROUPS for name in choices(group)),
        ["backbone=convnext_tiny", "train.milestones=[0.1,0.2]", "cluster.workers=[2,4]"],
        ["backbone=resnet18", "backbone.name=mine", r"source=\${HOME}/${x}", "output=007", "masks.label=no"],
    ],
    ids=" ".join,
)
def test_a_runs_own_config_gives_that_run(read, settings):
    config = configure(settings)
    assert read(to_yaml(to_plain(config))) == config


def test_a_runs_config_can_be_varied(read):
    stored = to_yaml(to_plain(replace(configure(["source=day", "train.epochs=3"]), classes=(("jog", "run"),))))
    for change in ("method=dann", "backbone=resnet18", "experiment=sava_paper"):
        expected = configure(["source=day", change, "train.epochs=3"])
        assert read(stored, given=change) == replace(expected, classes=(("jog", "run"),))


def test_the_key_frames_of_a_runs_config_follow_its_clips_unless_they_were_set(read):
    following, own = (to_yaml(to_plain(configure(each))) for each in ([], ["masks.key_frames=9"]))
    assert [read(stored, given="sampling.clips=7").masks.key_frames for stored in (following, own)] == [7, 9]


def test_experiments_apply_in_order():
    both = configure(["experiment=[sava_paper,ucf_hmdb]"])
    assert (both.method, both.backbone.name) == (configure(["experiment=sava_paper"]).method, "i3d")
    assert (both.source, both.train.batch_size) == ("UCF-101", 72)
    first, second = (configure([f"experiment=[{names}]"]) for names in ("sava_paper,demo", "demo,sava_paper"))
    assert [(each.backbone.name, each.train.batch_size) for each in (first, second)] == [("tiny", 16), ("i3d", 72)]
    assert configure(["experiment=[sava_paper,ucf_hmdb]", "method=dann"]).method == configure(["method=dann"]).method


def test_the_experiments_of_several_layers_add_up(read):
    file = "experiment: sava_paper\nbackbone.weights: i3d.pt\nmethod.confidence: 0.8"
    own = ["backbone.weights=i3d.pt", "method.confidence=0.8"]
    assert read(file, given="experiment=ucf_hmdb") == configure(["experiment=[sava_paper,ucf_hmdb]", *own])
    others = "backbone=resnet18 method=jan"
    assert read(file, given=others) == configure(["experiment=sava_paper", *others.split()])


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """Installs the text of a preset as experiment=NAME."""
    monkeypatch.setattr(presets, "_folders", lambda: [presets.CONFIGS, tmp_path])

    def install(name, text):
        (tmp_path / "experiment").mkdir(exist_ok=True)
        (tmp_path / f"experiment/{name}.yaml").write_text(text)
        return f"experiment={name}"

    return install


def test_an_experiment_that_names_no_method_sets_the_keys_of_any(experiment):
    gentle = experiment("gentle", "# @package _global_\nmethod: {confidence: 0.5}")
    assert configure(["experiment=[sava_paper,gentle]"]).method.confidence == 0.5
    assert configure([gentle, "method=adda"]).method.confidence == 0.5
    assert configure([gentle, "method=jan"]) == configure(["method=jan"])
    for name, text, message in [
        ("misspelt", "# @package _global_\nmethod: {confidnce: 0.5}", "method.confidnce"),
        ("headless", "seed: 1", "must start with the line"),
        ("flat", "# @package _global_\nmethod: dann", "override /method"),
    ]:
        with pytest.raises(UserError, match=message):
            configure([experiment(name, text)])


def test_the_config_of_a_run_that_was_moved_means_its_new_place(finished_run, tmp_path):
    moved = shutil.copytree(finished_run, tmp_path / "moved")
    assert parse_config(gather(moved / "config.yaml", None)).output == str(moved)


def test_a_file_may_interpolate(read, monkeypatch):
    monkeypatch.setenv("VIDEOS", "/videos")
    config = read("source: ${oc.env:VIDEOS}/day\noutput: runs/${method.name}-${seed}", given="seed=7 method=jan")
    assert (config.source, config.output) == ("/videos/day", "runs/jan-7")


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("seed: 1", "target=a target=b", "target is given twice"),
        ("seed: 1", "+seed=1 seed=1", "seed is given twice"),
        ("seed: 1", "experiment=sava_paper experiment=ucf_hmdb", "write experiment=[a,b]"),
        ("seed: 1", "seed=0,1", "--multirun"),
        ("seed: 1\nseed: 2", "", "duplicate key"),
        ("train: {lr: 1}\ntrain.lr: 2", "", "0.yaml: train.lr is given twice"),
        ("trian: {lr: 1}", "", "0.yaml. Did you mean 'train.lr'"),
        ("train:\n  lr:0.01", "", "is a section"),
        ("output: ???", "", "output is still ???"),
        ("seed: '3'", "", "Leave out its quotes"),
        ("seed: 1", "backbone=resnet18,tiny", "--multirun"),
        ("source: 007", "", "source needs text"),
        ("classes: [run, NO]", "", "in quotes"),
        ("seed=1", "", "names no key"),
        ("- seed", "", "names no key"),
        ("output: ${nothing}", "", "Cannot read output"),
        ("multirun: {seed: [0, 1]}", "", "--multirun"),
        ("method: {name: dann, _target_: os.system}", "", "Unknown key 'method._target_'"),
        ("method: ../experiment/demo", "", "Unknown method"),
        ("hydra: {searchpath: [pkg://this]}", "", "Unknown key 'hydra.searchpath'"),
        ("seed: !!python/object/apply:os.getpid []", "", "is not a YAML file of keys"),
    ],
)
def test_an_unclear_setting_is_refused(read, text, given, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(text, given=given)


def test_the_caller_may_be_a_hydra_application():
    presets._compose_with_hydra.cache_clear()
    with initialize(version_base="1.3"):
        assert configure(["method=jan"]).method.name == "jan"
        assert compose(overrides=["+own=1"]) == {"own": 1}
