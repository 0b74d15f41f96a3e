import re

import pytest
import yaml

from tests.support import ROOT, configure
from vda_dist.config.nesting import flatten
from vda_dist.config.plain import from_plain, to_plain, to_yaml
from vda_dist.config.presets import choices
from vda_dist.config.schema import BenchSettings, SearchSettings
from vda_dist.config.versions import migrated
from vda_dist.core.errors import UserError


@pytest.mark.parametrize("path", ["my videos (day)/été, 2024", "a=b/[x]", "${HOME}/x", "007", "s3://b/k?region=x"])
def test_a_path_is_taken_as_typed_and_survives_the_stored_config(path):
    config = configure([f"source={path}"])
    assert config.source == path
    assert from_plain(migrated(yaml.safe_load(to_yaml(to_plain(config))))) == config


def test_a_group_and_its_keys_combine_in_any_order():
    config = configure(["backbone.frozen=false", "method.level=clip", "backbone=convnext_tiny", "method=dann"])
    assert (config.backbone.architecture, config.backbone.frozen) == ("convnext_tiny", False)
    assert config.method.level == "clip"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.stpes=3", "Unknown key 'train.stpes'. Did you mean 'train.steps'?"),
        ("+colour=red", "Unknown key 'colour'"),
        ("method._target_=os.system", "Unknown key"),
        ("method=dan", "Unknown method 'dan'. Choose from: "),
        ("sampling.fit=pad", "sampling.fit=pad is not allowed. Input should be 'crop' or 'stretch'"),
        ("cluster.workers=all", "Input should be a valid integer. It may also be 'auto'"),
        ("engine.zero=4", "engine.zero=4 is not allowed"),
        ("train.steps=0", "train.steps=0 is not allowed"),
        ("train.batch_size=many", "train.batch_size=many is not allowed"),
        ("train.lr=nan", "train.lr=nan is not allowed"),
        ("train.lr=0,01", "train.lr=0,01"),
        ("seed=(1", "seed=(1"),
        ("source", "write a setting as key=value"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(UserError, match=re.escape(message)):
        configure([setting])


def test_every_key_of_every_shipped_config_is_documented():
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for group in ("method", "backbone", "experiment"):
        for choice in choices(group):
            keys = flatten(to_plain(configure([f"{group}={choice}"]))).keys() - {"method.name"}
            assert [key for key in keys if f"`{key}`" not in docs] == []
    own = [
        f"{name}.{key}"
        for name, keys in (("search", SearchSettings), ("bench", BenchSettings))
        for key in keys.__annotations__
    ]
    assert [key for key in own if f"`{key}`" not in docs] == []
