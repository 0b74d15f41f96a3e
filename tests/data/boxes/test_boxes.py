import shutil

import numpy as np
import pytest
import torch

from tests.support import assert_same_weights, configure, pack_folder, published, train_inline
from vda_dist.config.schema import Masks, Sampling
from vda_dist.core.distributed import CPU
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note, ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data.boxes.box_index import BoxIndex
from vda_dist.data.boxes.detection import detect, key_frame_sampling
from vda_dist.data.boxes.given_boxes import box_array, read_boxes
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.loading.readers import ClipReader
from vda_dist.inference.predictor import Predictor
from vda_dist.inference.window_boxes import detect_boxes
from vda_dist.models import downloads
from vda_dist.models.detector import Detector
from vda_dist.models.layers.masks import person_mask

HCT = ["method=hctransformer", "method.prototypes=2", "method.heads=3", "method.mask_threshold=0.05"]
HEADER = "path,time,left,top,right,bottom\n"


def test_masks_follow_each_clips_frames_crop_and_flip(videos, tmp_path):
    dataset = pack_folder(videos / "source", tmp_path / "data")
    given, index = read_boxes(Location.parse(videos / "source/boxes.csv")), dataset.index()
    boxes = BoxIndex.open(box_array(given, dataset, 24), index)
    decoder = build_decoder("pyav", DecodeSettings(64, (0, 0, 0), (1, 1, 1), CPU, threads=1))
    rows = np.tile(np.arange(20), 3)
    loaded = ClipReader(index, Sampling(3, 3, 4, size=64, min_crop=0.5), decoder).read(rows, derive(np.arange(60)))

    actor = loaded.inputs[:, :, 1].amin(2) > 0.7
    inside = person_mask(torch.from_numpy(boxes.seen(rows, loaded.views)), 64, 64) > 0
    assert 10 < loaded.views.flips.sum() < 50
    assert (actor & ~inside).sum() < 0.01 * actor.sum()
    assert actor.sum() > 0.5 * inside.sum()  # A disc fills 79% of its box, less its soft edge.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,time,left,top\n", "no 'right' column"),
        (HEADER + "a.mp4,0,10,20,110,220\n", "line 2: .*not in pixels"),
        (HEADER + "a.mp4,0,0.5,0,0.2,1\n", "left before right"),
        (HEADER + "a.mp4,nan,0,0,1,1\n", "is not a time"),
        (HEADER.replace(",", ";") + "a.mp4;0;left;0;1;1\n", "is not a number"),
    ],
)
def test_unclear_boxes_are_refused(tmp_path, text, message):
    (tmp_path / "boxes.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_boxes(Location.parse(tmp_path / "boxes.csv"))


def test_changed_boxes_make_another_run_and_a_domain_with_nobody_is_refused(settings, videos, tmp_path):
    boxes, events = shutil.copytree(videos / "target", tmp_path / "target") / "boxes.csv", []
    settings = [*settings, *HCT, f"target={boxes.parent}"]
    boxes.write_text("".join(line for line in boxes.read_text().splitlines(True) if not line.startswith("up/")))
    train_inline(settings, tmp_path / "run", events.append)
    assert Note("75% of the target's clips show a person.") in events

    shutil.copy(videos / "target/boxes.csv", boxes)
    with pytest.raises(UserError, match="the target has changed"):
        train_inline(settings, tmp_path / "run")
    for row, message in [
        ("up/0009.mp4,0,0,0,0.1,0.1", r"target: only 0\.0% of its clips show a person"),
        ("0009.mp4,0,0,0,1,1", "no row names any of these videos"),
        ("up/0009.mp4,23,0,0,1,1", "not frame numbers"),
    ]:
        boxes.write_text(HEADER + row)
        with pytest.raises(UserError, match=message):
            train_inline(settings, tmp_path / "other")


@pytest.fixture(scope="module")
def hand_detector(tmp_path_factory):
    """A real transformers detector whose weights always find a hand in the middle of the frame."""
    import transformers

    config = transformers.YolosConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, image_size=[32, 32]
    )
    config.id2label = {0: "cup", 1: "Hand"}
    model, folder = transformers.YolosForObjectDetection(config), tmp_path_factory.mktemp("detector")
    model.class_labels_classifier.layers[-1].bias.data = torch.tensor([0.0, 9, 0])
    model.save_pretrained(folder)
    transformers.YolosImageProcessor().save_pretrained(folder)
    return str(folder)


def test_raw_videos_to_a_prediction_with_a_detector(settings, videos, hand_detector, tmp_path):
    masks = ["masks.boxes=null", f"masks.detector={hand_detector}", "masks.size=32", "masks.key_frames=2"]
    with pytest.raises(UserError, match=r"masks\.label=person is not a class .* cup, hand"):
        train_inline([*settings, *HCT, *masks], tmp_path / "run")
    train_inline([*settings, *HCT, *masks, "masks.label=hand"], tmp_path / "run")
    video = shutil.copy(videos / "test/up/0006.mp4", tmp_path / "new.mp4")
    assert [prediction.path for prediction in Predictor(str(tmp_path / "run")).predict(str(video))] == ["new.mp4"]


def test_a_new_video_needs_no_boxes_or_detector_by_default(settings, videos, tmp_path):
    events = []
    train_inline([*settings, *HCT, "masks.boxes=null", "masks.key_frames=2"], tmp_path / "run", events.append)
    assert Note("100% of the target's clips show something that moves.") in events
    predictor, video = Predictor(str(tmp_path / "run")), videos / "target/up/0009.mp4"
    (from_a_path,), (from_bytes,) = predictor.predict(str(video)), predictor.predict(video.read_bytes())
    assert from_bytes.probabilities == pytest.approx(from_a_path.probabilities, abs=1e-3)


def test_boxes_from_motion_cover_the_actor_and_prediction_finds_the_same(videos, tmp_path):
    dataset, masks = pack_folder(videos / "source", tmp_path / "data"), configure([]).masks
    index, rows = dataset.index(), np.arange(20)
    found = detect(dataset, masks, Location.parse(tmp_path), thread_map, False, ignore).reader(index)(rows)
    given = box_array(read_boxes(Location.parse(videos / "source/boxes.csv")), dataset, masks.key_frames)

    moving, actor = (
        person_mask(torch.tensor(boxes).float(), 16, 16) > 0.5 for boxes in (found, given.reader(index)(rows))
    )
    assert moving[actor].float().mean() > 0.8
    assert moving[~actor].float().mean() < 0.2
    decoder = build_decoder("pyav", DecodeSettings(112, (0, 0, 0), (1 / 255,) * 3, CPU, threads=1))
    pixels = ClipReader(index, key_frame_sampling(masks), decoder).read(rows[:2], None).inputs
    np.testing.assert_array_equal(detect_boxes(pixels.round().byte().movedim(-3, -1).numpy(), masks, CPU), found[:2])


@pytest.mark.parametrize(
    "setting", ["masks.label=dog", "masks.size=448", "masks.min_score=0.2", "experiment=hctransformer_paper"]
)
def test_a_detectors_key_or_the_papers_preset_brings_the_detector(setting):
    masks = configure([setting]).masks
    assert not masks.by_motion
    assert masks.detector_name == "facebook/detr-resnet-50"


def test_detection_is_done_once_a_video_and_mends_its_cache(videos, hand_detector, tmp_path):
    dataset, masks = pack_folder(videos / "source", tmp_path / "data"), Masks(hand_detector, "hand", size=32)
    asked = []

    def run(function, tasks, gpu):
        asked.append([len(task) for task in tasks])
        return map(function, tasks)

    for videos_asked in (dataset.take(range(2, 20)), dataset, dataset):
        boxes = detect(videos_asked, masks, Location.parse(tmp_path), run, False, ignore)
    assert asked == [[16, 2], [2], []]
    found = boxes.reader(dataset.index())(np.arange(20))
    np.testing.assert_allclose(found[19, 4, 0], [0.25, 0.25, 0.75, 0.75, 1], atol=0.01)
    for shard in tmp_path.glob("records/boxes/*/*.shard"):
        shard.write_bytes(b"\xff" * 8 + shard.read_bytes()[8:])
    np.testing.assert_array_equal(boxes.reader(dataset.index())(np.arange(20)), found)


def test_a_worker_loads_the_detector_that_its_driver_downloaded(hand_detector, tmp_path, monkeypatch):
    shutil.copytree(hand_detector, published(tmp_path, "tests/hands"), dirs_exist_ok=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(downloads, "fetched", {})
    driver, files = Detector("tests/hands", "hand", CPU), downloads.files_of("tests/hands")
    shutil.rmtree(tmp_path)
    monkeypatch.setattr(downloads, "offered", {"tests/hands": files.copy})
    assert_same_weights(Detector("tests/hands", "hand", CPU).model.state_dict(), driver.model.state_dict(), 0)
