"""The keys that a command leaves out take their stored values, and those that it gives must agree with them."""

import re
from dataclasses import replace

import pytest

from tests.support import as_settings, configure, configure_search
from vda_dist.api import gather
from vda_dist.config.plain import answer_settings, changed, identity, to_plain, to_yaml
from vda_dist.config.sweep import parse_sweep
from vda_dist.core.errors import UserError
from vda_dist.core.events import ignore
from vda_dist.core.storage import Location
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.jobs.commands import run_to_train, search_to_run
from vda_dist.jobs.sweep_folder import SweepFolder
from vda_dist.runs.folder import Inputs, RunFolder
from vda_dist.search.folder import SearchFolder
from vda_dist.search.space import Range

DATA = "source=/day target=/night"
COMMAND = f"{DATA} method=dann backbone=resnet18"
# What a release with other defaults, or a job that decides `auto`, could have made of a command
OTHER_DEFAULTS = {"train.lr": 0.5, "model.hidden": 7, "backbone.views": 9, "pack.copy": True}


def begin(config, values=OTHER_DEFAULTS):
    run = RunFolder(Location.parse(config.output))
    run.begin(with_absolute_paths(changed(config, values)), Inputs("source", "target", "backbone"))
    return run


def stored_run(command, output, values=OTHER_DEFAULTS):
    return begin(configure([*command.split(), f"output={output}"]), values)


def repeat(command, run, files=()):
    config = run_to_train(gather(files, as_settings([*command.split(), f"output={run.location}"]))).config
    run.check_settings(with_absolute_paths(config))
    return config


@pytest.mark.parametrize("command", [COMMAND, "", "method.weight=0.25 seed=3", "pack.copy=auto train.lr=0.5"])
def test_omitted_keys_take_their_stored_values(tmp_path, command):
    run = stored_run(f"{COMMAND} seed=3 method.weight=0.25", tmp_path)
    assert identity(repeat(command, run)) == identity(run.config())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("seed=0", "seed=3 and not 0"),
        ("train.lr=0.001", "train.lr=0.5 and not 0.001"),
        ("method=vda", "method.name=dann and not vda"),
        ("backbone=xclip", "backbone.name=resnet18 and not xclip"),
        ("backbone=resnet50", "backbone.name=resnet18 and not resnet50"),
        ("experiment=demo", "backbone.name=resnet18 and not tiny"),
        ("experiment=ta3n_paper", "method.name=dann and not ta3n"),
        ("experiment=kinetics", "lists.source=None and not"),
        ("cluster.batch_scale=2", "train.batch_size=32 and not 64"),
    ],
)
def test_a_given_key_that_differs_is_refused(tmp_path, command, message):
    with pytest.raises(UserError, match=re.escape(message)):
        repeat(command, stored_run(f"{COMMAND} seed=3", tmp_path))


def test_another_runs_config_gives_the_keys_that_have_their_defaults_too(tmp_path):
    (tmp_path / "other.yaml").write_text(to_yaml(to_plain(configure(COMMAND.split()))))
    repeat("", stored_run(COMMAND, tmp_path / "same", {"pack.copy": True}), [tmp_path / "other.yaml"])
    with pytest.raises(UserError, match="seed=3 and not 0"):
        repeat("", stored_run(COMMAND, tmp_path / "run", {"seed": 3}), [tmp_path / "other.yaml"])


def test_what_init_brings_is_only_a_default(tmp_path):
    first = stored_run(f"{COMMAND} method.weight=0.25", tmp_path / "first", {"train.lr": 0.1})
    run = stored_run(f"{DATA} method=source_only backbone=resnet18 init={first.location}", tmp_path / "second")
    assert identity(repeat(f"init={first.location}", run)) == identity(run.config())


def test_omitted_operational_keys_take_their_defaults(tmp_path):
    config = repeat(COMMAND, stored_run(f"{COMMAND} test=/test engine.zero=2 cluster.workers=4", tmp_path))
    assert (config.test, config.engine.zero, config.cluster.workers) == (None, 0, "auto")


def test_a_run_and_a_search_keep_how_their_models_answer(tmp_path):
    answers = "background=idle sensitivity=0.3 open_set=true"
    run = stored_run(f"{COMMAND} {answers}", tmp_path / "run")
    assert answer_settings(repeat("", run)) == {"background": "idle", "sensitivity": 0.3, "open_set": True}
    config = repeat("background=null sensitivity=0.5", run)
    assert answer_settings(config) == {"background": None, "sensitivity": 0.5, "open_set": True}

    folder = SearchFolder(Location.parse(tmp_path / "search"))
    output = f"output={folder.location}"
    folder.begin(configure_search([*COMMAND.split(), *answers.split(), output]).identity(), {})
    stored_run(f"{COMMAND} {answers}", folder.run_of(0).location)
    for config in search_to_run(as_settings(["sensitivity=0.7", output])).defaults.values():
        assert answer_settings(config) == {"background": "idle", "sensitivity": 0.7, "open_set": True}


def test_a_rate_that_was_given_and_scaled_is_scaled_again(tmp_path):
    command = f"{COMMAND} train.lr=0.01 cluster.scale_lr=true"
    run = stored_run(f"{command} cluster.batch_scale=4", tmp_path, {"pack.copy": False})
    config = repeat(command, run)
    assert (config.train.batch_size, config.train.lr, config.cluster.batch_scale) == (128, 0.02, 4)
    with pytest.raises(UserError, match=r"train\.lr=0\.02 and not 0\.001"):
        repeat("cluster.scale_lr=false", run)


def test_a_search_keeps_its_methods_rule_settings_and_space(tmp_path):
    begun = configure_search([*COMMAND.split(), "search.rule=combined", f"output={tmp_path}"])
    defaults = {method: changed(config, OTHER_DEFAULTS) for method, config in begun.defaults.items()}
    begun = replace(begun, defaults=defaults, spaces={"dann": {"method.weight": Range(5, 6), "train.lr": (1, 2)}})
    folder = SearchFolder(Location.parse(tmp_path))
    folder.begin(begun.identity(), {})

    def repeated(command):
        return search_to_run(as_settings([*command.split(), f"output={tmp_path}"])).identity()

    assert repeated(COMMAND) == repeated("") == begun.identity()
    for command in ("method=jan", "search.rule=referee", "model.hidden=256", "method.weight=1", "experiment=demo"):
        with pytest.raises(UserError, match="holds a different search"):
            folder.check("settings", repeated(command))


def test_a_search_of_an_earlier_release_takes_turns_and_chooses_as_it_did(tmp_path):
    begun = configure_search(["source=a", "target=b", "search.methods=[vda,sava]", f"output={tmp_path}"])
    later_keys = ("search.turns", "search.counts_from", "parts.start of sava")
    folder = SearchFolder(Location.parse(tmp_path))
    folder.begin({key: value for key, value in begun.identity().items() if key not in later_keys}, {})
    search = search_to_run(as_settings([f"output={tmp_path}"]))
    folder.check("settings", search.identity())
    assert (search.turns, search.trials, search.counts_from, search.optional) == (("vda", "sava"), 24, 0, ())
    assert search.defaults["sava"].parts.start == "none"


def test_a_multiruns_runs_take_omitted_keys_from_their_own_row(tmp_path):
    def place(command):
        rows = {"multirun": {"row": {"gentle": {"method.weight": 0.3}, "plain": {}}}}
        folder = SweepFolder(Location.parse(tmp_path), ignore)
        sweep = parse_sweep(rows, as_settings([*COMMAND.split(), *command.split(), f"output={tmp_path}"]))
        runs = [folder.place(combination) for combination in sweep]
        folder.record(runs)
        return {Location.parse(run.config.output).name: run.config for run in runs}

    for config in place("row=gentle seed=0,1").values():
        begin(config)
    found = {name: (config.method.weight, config.train.lr) for name, config in place("seed=1,2").items()}
    assert found == {
        "row=gentle,seed=1": (0.3, 0.5),
        "row=gentle,seed=2": (0.3, 0.5),
        "row=plain,seed=1": (1.0, 0.001),
        "row=plain,seed=2": (1.0, 0.001),
    }
    assert all(re.fullmatch(r"row=gentle,seed=\d-\w{8}", name) for name in place("row=gentle seed=0,1 train.lr=0.001"))
