"""SAVA's stages in the real loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.support import (
    ALONE,
    assert_same_weights,
    class_names,
    configure,
    final_weights,
    live_readers,
    make_batch,
    metrics,
    pack_folder,
    train_inline,
    train_on_two_ranks,
    train_until,
)
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data import synthetic as generated
from vda_dist.data.loading.split import Split
from vda_dist.data.loading.streams import StreamOpener
from vda_dist.inference.predictor import Predictor
from vda_dist.methods.base import Blueprint
from vda_dist.methods.encoder import Block, VideoEncoder
from vda_dist.runs.builder import ModelBuilder
from vda_dist.training import checkpoints
from vda_dist.video.views import Views

STAGES = ["order", "clip_source", "attention", "clip_align", "video_source", "video_align"]
SMALL = [f"method.{part}_hidden=7" for part in ("order", "attention", "discriminator")]
EVEN = [f"method.shares.{stage}=1" for stage in STAGES]


@pytest.fixture(scope="module")
def sava(settings):
    """Three steps in each of the paper's six stages, with the backbone's last block learning."""
    sizes = ["sampling.clips=4", "backbone.frozen=block2", "train.steps=18", "method.confidence=0.26"]
    return [*settings, ALONE, "method=sava", *SMALL, *EVEN, *sizes]


def changes_by_stage(settings, output, monkeypatch):
    """The parts whose weights each stage changed, and the weights after each."""
    history = [ModelBuilder(configure(settings), class_names(4)).network().state_dict()]
    save = checkpoints.save
    monkeypatch.setattr(checkpoints, "save", lambda folder, state: (history.append(state.weights), save(folder, state)))
    train_inline(settings, output)
    names = dict.fromkeys(line["stage"] for line in metrics(output))
    changed = {
        stage: {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
        for stage, before, after in zip(names, history[:-1], history[1:], strict=True)
    }
    return changed, dict(zip(names, history[1:], strict=True))


@pytest.mark.parametrize("trained_on", [False, True])
def test_the_source_side_does_not_move_during_adaptation(sava, tmp_path, monkeypatch, trained_on):
    changed, _ = changes_by_stage([*sava, f"method.train_attention={trained_on}"], tmp_path, monkeypatch)
    assert changed == {
        "order": {"source_encoder", "order_network"},
        "clip_source": {"source_encoder", "classifier", "order_network", "judges"},
        "attention": {"attention", "attention_bias"},
        "clip_align": {"target_encoder", "clip_discriminator", "order_network"},
        "video_source": {"source_encoder", "classifier", "order_network", *["attention"] * trained_on},
        "video_align": {"target_encoder", "video_discriminator", "order_network"},
    }


@pytest.mark.parametrize(("keep", "copied_after"), [("true", "clip_source"), ("false", "video_source")])
def test_the_target_encoder_starts_as_the_source_encoder(sava, tmp_path, monkeypatch, keep, copied_after):
    settings = [*sava, f"method.keep_clip_alignment={keep}", "method.align_lr_scale=1e-9"]
    _, after = changes_by_stage(settings, tmp_path, monkeypatch)
    target = {name: value for name, value in after["video_align"].items() if name.startswith("target_encoder")}
    assert_same_weights(target, {name: after[copied_after][name.replace("target", "source")] for name in target})


def test_with_no_adversary_and_no_order_loss_the_target_gets_the_finished_source_encoder(sava, tmp_path):
    train_inline([*sava, "method.adversarial_weight=0", "method.order=none", "train.weight_decay=0"], tmp_path)
    weights = final_weights(tmp_path)
    target = {name: value for name, value in weights.items() if name.startswith("target_encoder")}
    assert_same_weights(target, {name: weights[name.replace("target", "source")] for name in target}, tolerance=0)


def test_by_default_the_order_is_tested_on_a_target_that_it_was_not_learned_from(settings, tmp_path):
    events = []
    train_inline([*settings, "method=sava", *SMALL, "sampling.clips=3", "train.log_every=1"], tmp_path, events.append)
    assert {line["stage"] for line in metrics(tmp_path) if "loss/target_order" in line} == {"video_align"}
    assert sum("together with the baseline" in event.text for event in events if isinstance(event, Note)) == 1


def test_inference_keeps_only_the_target_encoder_attention_and_classifier(sava, videos, tmp_path):
    result = train_inline([*sava, f"test={videos / 'test'}"], tmp_path)
    saved = load_file(tmp_path / "model.safetensors")
    parts = {name.split(".")[1] for name in saved if name.startswith("network.")}
    assert parts == {"target_encoder", "attention", "classifier"}
    assert Predictor(str(tmp_path)).evaluate(str(videos / "test")).top1 == result["test"]["top1"]
    assert {"order_accuracy", "attention_accuracy", "accuracy"} <= result["validation"].keys()


def test_it_resumes_inside_every_stage(sava, tmp_path):
    settings = [*sava, "model.dropout=0.5", "train.checkpoint_every=1", "engine.zero=2"]
    train_inline(settings, tmp_path / "unbroken")
    for step in (2, 5, 8, 10, 11, 15, 17):  # Dying at 10 leaves a checkpoint between two stages.
        train_until(step, settings, tmp_path / "broken")
    train_inline(settings, tmp_path / "broken")
    assert_same_weights(final_weights(tmp_path / "broken"), final_weights(tmp_path / "unbroken"), tolerance=0)


@pytest.mark.slow
def test_one_and_two_workers_agree_under_zero_2_and_3(sava, tmp_path):
    exact = [*sava, "model.dropout=0", "train.optimizer=sgd", "train.lr=0.05"]
    variants = {
        "gru": ["method.train_attention=true"],
        "mlp": ["method.attention=mlp", "method.pooling=scores", "method.importance_folds=3"],
        "start": ["parts.start=baseline", "method.remove_static=true", "method.pretrain_on_target=false"],
    }
    runs = [
        ([*exact, *variant, f"engine.zero={zero}"], tmp_path / f"{name}-{zero}", None)
        for name, variant in variants.items()
        for zero in (2, 3)
    ]
    train_on_two_ranks(runs, tmp_path)
    for name, variant in variants.items():
        train_inline([*exact, *variant], tmp_path / name)
        for zero in (2, 3):
            assert_same_weights(final_weights(tmp_path / f"{name}-{zero}"), final_weights(tmp_path / name))


@pytest.mark.parametrize(
    ("row", "stages", "orders"),
    [
        ("method=adda", ["clip_source", "clip_align"], set()),
        ("method.align=clip method.order=source", ["order", "clip_source", "clip_align"], {"source"}),
        ("method.align=clip method.order=target", ["order", "clip_source", "clip_align"], {"target"}),
        ("method.align=clip", ["order", "clip_source", "clip_align"], {"source", "target"}),
        ("method.align=mean", [stage for stage in STAGES if stage != "attention"], {"source", "target"}),
    ],
)
def test_each_ablation_is_a_config(sava, tmp_path, row, stages, orders):
    train_inline([*sava, *row.split()], tmp_path)
    lines = metrics(tmp_path)
    assert list(dict.fromkeys(line["stage"] for line in lines)) == stages
    assert {domain for line in lines for domain in ("source", "target") if f"loss/{domain}_order" in line} == orders


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("backbone.frozen=true method.adapter=false", "nothing to train"),
        ("backbone.frozen=block3 method.adapter=false", "nothing to train"),
        ("sampling.clips=2", "needs as many clips"),
        ("sampling.clips=1 method.order=none", "nothing to choose"),
        ("method.order_weight=0", "order_weight=0 is not allowed"),
        ("method.confidence=1", "confidence=1 is not allowed"),
        ("train.steps=5", "6 stages"),
    ],
)
def test_a_setting_under_which_a_stage_could_learn_nothing_is_refused(sava, tmp_path, setting, message):
    with pytest.raises(UserError, match=message):
        train_inline([*sava, *setting.split()], tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("cached", [False, True])
def test_each_clip_of_a_random_view_is_decoded_with_its_own_crop(sava, videos, tmp_path, cached):
    index, rows = pack_folder(videos / "test", tmp_path / "packed").index(), np.arange(8)
    (stream,) = ModelBuilder(configure(sava), class_names(4)).streams
    opener = StreamOpener("pyav", DistributedContext(), Location.parse(tmp_path / "cache") if cached else None)
    opener.open([replace(stream, crop_apart=False)], index, training=True)  # Its views must not be taken for these.

    loaded = opener.open([stream], index, training=True)["rgb"].read(rows, derive(rows))

    views, decode = loaded.views, opener.clips(stream, index).decoder
    assert max(len(np.unique(boxes, axis=0)) for boxes in views.boxes) == 4
    for clip in range(4):
        alone = decode(index.read(rows), Views(views.frames[:, clip, None], views.boxes[:, clip], views.flips))
        torch.testing.assert_close(loaded.inputs[:, clip, None], stream.extractor(alone).float(), atol=5e-3, rtol=0)


def test_a_judge_learns_nothing_from_the_videos_that_it_labels():
    method = configure(["method=sava", "method.importance_folds=3", "method.order=none"]).method
    blueprint = Blueprint(
        lambda: VideoEncoder([], [Block("rgb", 6)]), width=6, clips=3, classes=2, hidden=8, dropout=0.0
    )
    network, clips = method.network(blueprint), torch.randn(1, 3, 6, 1, 1)

    method.stages()[0].losses(network, make_batch(clips, [1], clips)).losses["judges"].backward()

    assert network.judges.linear.weight.grad.view(3, -1).any(1).tolist() == [False, True, True]


def test_the_papers_settings_build_the_papers_network():
    config = configure(["experiment=sava_paper", "backbone.weights=random", "sampling.size=32"])
    network = ModelBuilder(config, class_names(12)).network()
    assert [layer.out_features for layer in network.video_discriminator[::2]] == [4096, 4096, 4096, 2]
    assert (network.attention.gru.input_size, network.attention.gru.hidden_size) == (1024, 1024)
    assert network.order_network.classifier.weight.shape == (6, 3 * 512)


def late_or_early(folder, each, seed):
    """The actor is there for only the first or the second half of each video, which its name tells.

    The background says nothing of the class, or a clip with no actor could be rightly classified too.
    """
    random = np.random.default_rng(seed)
    for label, name in enumerate(generated.MOTIONS):
        for number in range(each):
            half, on_stage = [("early", range(12)), ("late", range(12, 24))][number % 2]
            frames = generated.draw(label, generated.World(telling=0.0), random, on_stage).frames
            (Location.parse(folder) / f"{name}/{half}{number}.mp4").write(generated.encode(frames))
    return folder


@pytest.mark.learned
@pytest.mark.slow
def test_attention_gives_clips_with_no_actor_less_weight(tmp_path, variation):
    source = late_or_early(tmp_path / "source", 24, seed=0)
    shares = [f"method.shares.{stage}={share}" for stage, share in zip(STAGES, (1, 40, 15, 1, 1, 1), strict=True)]
    settings = [
        ALONE,
        "method=sava",
        "method.order=none",
        "sampling.clips=4",
        "sampling.stride=2",
        "train.lr=0.001",  # Half of the clips are noise. With rougher steps the classifier can stay at chance.
        "train.momentum=0.9",
        "method.confidence=0.6",  # Between a guess among four classes and certainty.
        "method.align_lr_scale=1e-9",  # There is no shift, so alignment could only disturb the features.
        *shares,
        *variation,
    ]
    train_inline(
        [*settings, f"source={source}", f"target={source}", "train.steps=400", "train.batch_size=8"],
        tmp_path / "run",
    )

    unseen, config = (
        pack_folder(late_or_early(tmp_path / "unseen", 6, seed=1), tmp_path / "packed"),
        configure(settings),
    )
    builder = ModelBuilder(config, class_names(4))
    network = builder.network(final_weights(tmp_path / "run"))
    reader = live_readers(builder, unseen)
    weights = torch.cat(
        [network.clip_weights(network.encode(part)) for part in Split.unlabelled(reader).one_pass(DistributedContext())]
    )
    late = torch.tensor(["late" in path for path in unseen.column("path")])
    on_the_empty_half = torch.where(late, weights[:, :2].sum(1), weights[:, 2:].sum(1))
    assert on_the_empty_half[late].mean() < 0.3 and on_the_empty_half[~late].mean() < 0.3


@pytest.mark.learned
def test_attention_is_even_when_no_clip_is_important(sava, videos, tmp_path, variation):
    """With nothing to tell clips apart, their place in the video must not rank them."""
    settings = [*sava, "method.confidence=0.99", "method.attention_hidden=64", "method.shares.attention=50"]
    settings += ["backbone.frozen=false", *variation]
    assert train_inline([*settings, "train.steps=60"], tmp_path / "run")["validation"]["important_clips"] == 0
    builder = ModelBuilder(configure(settings), class_names(4))
    network = builder.network(final_weights(tmp_path / "run"))
    reader = live_readers(builder, pack_folder(videos / "test", tmp_path / "packed"))
    for part in Split.unlabelled(reader).one_pass(DistributedContext()):
        assert (network.clip_weights(network.encode(part)) - 1 / 4).abs().max() < 0.05


@pytest.mark.learned
@pytest.mark.slow
def test_order_prediction_is_far_above_chance(tmp_path, variation):
    """The actor's size tells the time: features pooled over space cannot tell it from a steady glide."""
    random, (rows, columns) = np.random.default_rng(0), np.mgrid[:64, :64]
    for number in range(120):
        frames, (x, y) = generated.draw(0, generated.DAY, random, on_stage=range(0)).frames, random.uniform(20, 44, 2)
        for frame, radius in zip(frames, np.linspace(random.uniform(2, 6), random.uniform(14, 20), 24), strict=True):
            frame[np.hypot(columns - x, rows - y) < radius] = 240
        Location.parse(tmp_path / f"source/{number % 2}/{number}.mp4").write(generated.encode(frames))
    shares = [f"method.shares.{stage}={200 if stage == 'order' else 1}" for stage in STAGES]
    settings = [
        ALONE,
        "method=sava",
        "method.order=source",
        "sampling.clips=3",
        "sampling.stride=2",
        *shares,
        *variation,
    ]
    settings += [
        f"source={tmp_path / 'source'}",
        f"target={tmp_path / 'source'}",
        "train.validation_share=0.33",
    ]
    result = train_inline([*settings, "train.steps=300", "train.batch_size=8"], tmp_path / "run")
    assert result["validation"]["order_accuracy"] > 0.6  # Chance is 1 in 6.
