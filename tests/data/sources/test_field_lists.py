"""The field's own list forms and the presets, on the real lists, with empty files for their videos."""

import csv
import shutil
from collections import Counter

import pytest

from tests.data.sources.reading import read_video_list
from tests.data.sources.test_lists import touch, write
from tests.support import configure
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.listing import Selection, list_videos
from vda_dist.data.sources.rows import Row
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.jobs.job_data import find_data
from vda_dist.video.entries import Span


def preset(name, root, *settings):
    config = with_absolute_paths(configure([f"experiment={name}", f"root={root}", "output=unused", *settings]))
    return {role: given.content for role, given in find_data(config, None).items()}


def labelled(listing):
    return {(entry.path, entry.label) for entry in listing.entries}


@pytest.fixture(scope="module")
def downloads(real_data, tmp_path_factory):
    """UCF101 and HMDB51 as their archives unpack."""
    root, lists = tmp_path_factory.mktemp("downloads"), real_data / "lists"
    shutil.copytree(lists / "ucf101", root / "ucfTrainTestlist", copy_function=shutil.copyfile)
    shutil.copytree(lists / "hmdb51", root / "testTrainMulti_7030_splits", copy_function=shutil.copyfile)
    touch(
        root / "UCF-101",
        *(line.split()[0] for file in lists.glob("ucf101/t*") for line in file.read_text().splitlines()),
    )
    for file in lists.glob("hmdb51/*"):
        touch(root / "hmdb51_org" / file.name.partition("_test_")[0], *file.read_text().split()[::2])
    return root


def test_the_ucf_hmdb_presets_select_the_published_videos(downloads, real_data):
    there, back = preset("ucf_hmdb", downloads), preset("hmdb_ucf", downloads)
    sets = {
        "ucf101_train": there["source"],
        "ucf101_val": back["test"],
        "hmdb51_train": there["target"],
        "hmdb51_val": there["test"],
    }
    assert [len(listing.entries) for listing in sets.values()] == [1438, 571, 840, 360]
    assert (back["source"], back["target"]) == (there["target"], there["source"])

    names = ClassMap.parse(str(real_data / "lists/ta3n/classInd_hmdb_ucf.txt"))
    for name, listing in sets.items():
        own, part = name.split("_")
        ta3n = Location.parse(real_data / f"lists/ta3n/list_{name}_hmdb_ucf-feature.txt")
        tabbed = Location.parse(next(real_data.glob(f"lists/ucf_hmdb_full/{own}_*_{part}_da.txt")))
        assert labelled(list_videos(listing.root, Selection(str(ta3n)))) == labelled(listing)
        assert labelled(list_videos(listing.root, Selection(str(tabbed), classes=names))) == labelled(listing)
        assert listing.classes == names.classes


def test_the_whole_of_ucf101_and_hmdb51_with_their_groups(downloads):
    root = Location.parse(downloads)
    train, test = (
        list_videos(root / "UCF-101", Selection(f"{root}/ucfTrainTestlist/{part}list01.txt"))
        for part in ("train", "test")
    )
    assert (len(train.entries), len(test.entries), len(train.classes), train.classes) == (9537, 3783, 101, test.classes)
    assert train.entries[0].group == "v_ApplyEyeMakeup_g08"
    hmdb = list_videos(root / "hmdb51_org", Selection(f"{root}/testTrainMulti_7030_splits", "test"))
    assert set(Counter(entry.label for entry in hmdb.entries).values()) == {30} and len(hmdb.classes) == 51
    with pytest.raises(UserError, match="Choose the split: train or test"):
        list_videos(root / "hmdb51_org", Selection(f"{root}/testTrainMulti_7030_splits"))


def test_kinetics_is_found_under_its_usual_names_and_its_gaps_are_listed(real_data, tmp_path):
    file = real_data / "lists/kinetics/kinetics-400_val.csv"
    with open(file, newline="") as stream:
        rows = list(csv.DictReader(stream))
    names = [
        "{youtube_id}_{time_start:0>6}_{time_end:0>6}.mp4",
        "{label}/{youtube_id}_{time_start:0>6}_{time_end:0>6}.mkv",
        "{label}/{youtube_id}.mp4",
    ]
    present = {(names[at % 3].format(**row), row["label"]) for at, row in enumerate(rows) if at % 20}
    touch(tmp_path / "k400/train", *(path for path, _ in present))
    listing = preset("kinetics", tmp_path, f"lists.source={file}", "method=source_only")["source"]
    assert labelled(listing) == present and len(listing.classes) == 400
    assert len(listing.skipped) == len(rows) - len(present)
    with pytest.raises(UserError, match=f"{len(rows)} of the {len(rows)} videos .* do not exist"):
        list_videos(touch(tmp_path / "other", "a.mp4"), Selection(str(file)))


@pytest.mark.parametrize("with_names", [True, False])
def test_the_kinetics_to_nec_drone_preset(real_data, tmp_path, with_names):
    for file in real_data.glob("lists/kinetics_necdrone/" + ("*" if with_names else "list_*")):
        shutil.copyfile(file, tmp_path / file.name)
        if file.name.startswith("list_"):
            touch(
                tmp_path / file.name.split("_")[1],
                *(f"{path.rpartition('/')[2]}.mp4" for path in file.read_text().split()[::3]),
            )
    data = preset("kinetics_necdrone", tmp_path)
    assert [len(listing.entries) for listing in data.values()] == [9955, 560, 228]
    assert (
        data["source"].classes
        == data["test"].classes
        == ["walk", "run", "jump", "drink", "throw", "shake hands", "hug"]
    )


@pytest.mark.parametrize(("source", "target"), [(s, t) for s in "123" for t in "123" if s != t])
def test_the_epic_kitchens_presets(tmp_path, source, target):
    header = (
        "uid,video_id,narration,start_timestamp,stop_timestamp,start_frame,stop_frame,participant_id,verb,verb_class\n"
    )
    for number, kitchen in {"1": "P08", "2": "P01", "3": "P22"}.items():
        for part, video in (("train", f"{kitchen}_05"), ("test", f"{kitchen}_14")):
            touch(tmp_path, f"videos/{part}/{kitchen}/{video}.MP4")
            rows = (f"{verb},{video},x,00:01:0{verb}.29,01:00:00.5,1,2,{kitchen},x,{verb}\n" for verb in range(8))
            write(tmp_path, header + "".join(rows), f"D{number}_{part}.csv")
    data = preset(f"epic_d{source}_d{target}", tmp_path)
    first, kitchens = data["test"].entries[0], {"1": "P08", "2": "P01", "3": "P22"}
    assert (first.path, first.label) == (f"test/{kitchens[target]}/{kitchens[target]}_14.MP4", "take")
    assert (first.span.start, first.span.end) == pytest.approx((60.29, 3600.5))
    assert [data[role].entries[0].group for role in ("source", "target")] == [
        f"{kitchens[each]}_05" for each in (source, target)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "air drumming/a 1.mp4 007\nb.avi 12\n",
        "\ufeffMy list\r\n\r\n air drumming\\a 1.mp4\t007 \r\nb.avi\t12\r\n",
        '"air drumming/a 1.mp4";"007";\nb.avi;12;\n',
        "Video\nFile name,Class\nair drumming/a 1.mp4,007\nb.avi,12\nb.avi,12\n",
    ],
)
def test_a_path_and_a_label_a_line(tmp_path, text):
    assert read_video_list(write(tmp_path, text)) == [
        Row("air drumming/a 1.mp4", "007", None),
        Row("b.avi", "12", None),
    ]


def test_segments_and_splits(tmp_path):
    file = write(tmp_path, "path,start,end,split\na.mp4,1.5,0:03,train\na.mp4,3,4,Train\nb.mp4,,,train\nc.mp4,,,val")
    assert [row.span for row in read_video_list(file, "train")] == [Span(1.5, 3), Span(3, 4), None]
    with pytest.raises(UserError, match="has the splits 'train', 'val'"):
        read_video_list(file)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("list.txt", "a.mp4 1 5 7\n", "line 1: cannot read"),
        ("list.txt", "a.mp4 1\nb.mp4 2\nwhat is this\n", "line 3: cannot read"),
        ("list.csv", "path,start,end\na.mp4,3,2\n", "not after its start"),
        ("list.csv", "path,start\na.mp4,3\n", "needs both start and end"),
        ("list.txt", "path start end label\na.mp4 0 5 run\n", "line 2: cannot read"),
        ("list.txt", "c.ogg,run,x\na.mp4 run\nb.mp4 run\n", "line 1: cannot read"),
        ("list.csv", "path,Start (frame),End (frame)\na.mp4,1,2\n", "For segments, give the columns start and end"),
        ("D1_train.pkl", "cos\nsystem\n", "is a pickle"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        list_videos(write(tmp_path, text, name))


def test_a_missing_video_is_never_taken_from_another_class(tmp_path):
    root = touch(tmp_path / "videos", "run/1.mp4", "run/2.mp4", "walk/1.mkv")
    for ending in (".mp4", " 30"):
        text = "".join(f"{name}{ending} 0\n" for name in ("run/1", "run/2", "walk/1", "walk/2"))
        listing = list_videos(root, Selection(str(write(tmp_path, text, "list.txt"))))
        assert [entry.path for entry in listing.entries] == ["run/1.mp4", "run/2.mp4", "walk/1.mkv"]
    assert len(list_videos(root, Selection(str(write(tmp_path, "run/1 30 0\nsit/2 30 1\n", "list.txt")))).skipped) == 1
    with pytest.raises(UserError, match=r"has only run/2\.mp4 for both"):
        list_videos(root, Selection(str(write(tmp_path, "train/2 30 0\ntest/2 30 1\n", "list.txt"))))
    with pytest.raises(UserError, match=r"could be run/1\.mp4 or walk/1\.mkv"):
        list_videos(root, Selection(str(write(tmp_path, "1 30 0\n", "list.txt"))))


def test_class_maps(tmp_path):
    joined = ClassMap.parse(str(write(tmp_path, "\ufeffMap\r\nFrom;To\r\njog ;run\r\n007;run\r\nNA;rest\r\n")))
    assert joined.renaming(["jog", "007", "7", "NA", "run", "swim"]) == {
        "jog": "run",
        "007": "run",
        "NA": "rest",
        "run": "run",
    }
    assert ClassMap.parse("[walk, run]").renaming(["1", "0"]) == {"0": "walk", "1": "run"}
    assert ClassMap.parse("[walk, run]").renaming(["0", "1", "2"]) == {}
    with pytest.raises(UserError, match="both to 'run' and to 'walk'"):
        ClassMap.parse(str(write(tmp_path, "from,to\njog,run\njog,walk")))
    assert joined.renaming(["0", "1"]) == {}
    with pytest.raises(UserError, match="'Run' looks like 'run'"):
        joined.renaming(["jog", "Run"])


def test_labels_with_commas_or_a_columns_name_and_frames_beside_videos(tmp_path):
    touch(tmp_path, "a.mp4", "b.mp4", "c.mp4/1.jpg")
    listing = list_videos(write(tmp_path, 'a.mp4,"run, fast"\nb.mp4,file\nc.mp4,saw\n'))
    assert labelled(listing) == {("a.mp4", "run, fast"), ("b.mp4", "file"), ("c.mp4", "saw")}


def test_splits_are_not_taken_for_classes(tmp_path):
    touch(tmp_path, "train/run/a.mp4", "test/run/b.mp4")
    with pytest.raises(UserError, match="are splits, not classes"):
        preset("demo", tmp_path, "source=.", "method=source_only")
