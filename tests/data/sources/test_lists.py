import csv
import io
import random
import unicodedata

import pytest

from tests.data.sources.reading import read_video_list
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.listing import Selection, list_videos
from vda_dist.data.sources.rows import Row

CLEAN = "path,label,group\na/é 1.mp4,007,g1\nb/2.mp4,NA,\n"
ROWS = [Row("a/é 1.mp4", "007", "g1"), Row("b/2.mp4", "NA", None)]


def write(folder, content, name="list.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Location.parse(folder / name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label", "Path,LABEL"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\n"),
        "My videos,,\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.rstrip(",\n"),
        'note,label,group,path\n"two\nlines",007,g1,./a/é 1.mp4\n,"NA",,b/2.mp4',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read_video_list(write(tmp_path, text)) == ROWS


@pytest.mark.parametrize("seed", range(20))
def test_what_a_csv_writer_wrote_comes_back(tmp_path, seed):
    chance = random.Random(seed)
    awkward = 'aé,;|#="'
    rows = [Row(*(f"{n}{''.join(chance.choices(awkward, k=6))}x" for _ in range(3))) for n in range(5)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=chance.choice(",;\t"))
    writer.writerows([("path", "label", "group"), *((row.path, row.label, row.group) for row in rows)])
    assert read_video_list(write(tmp_path, text.getvalue())) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.mp4,run,monday\n", "line 1: cannot read"),
        ("path,label,label\na.mp4,x,y\n", "two 'label' columns"),
        ("path,label\na.mp4,run\na.mp4,walk\n", "a.mp4 on lines 2 and 3"),
        ("path,label\na,b.mp4,run\n", "line 2 has more values"),
        ("path,label\n,run\n", "line 2 has no path"),
        ('path,label\na.mp4,"run\nb.mp4,walk\n', "line 2: .* Check its quotes"),
        ('path,label\na.mp4,"run\nb.mp4,walk"\n', "Close its quotes"),
        ('path,label,notes\na.mp4,run,\nb.mp4,run,"blurry\nc.mp4,walk,\n', "line 3: .* Check its quotes"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_an_unclear_list_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_video_list(write(tmp_path, content))


def test_a_class_list_keeps_its_order(tmp_path):
    text = unicodedata.normalize("NFD", "\ufeffwalk \r\n\r\nflâner\r\nwalk")
    assert ClassMap.parse(str(write(tmp_path, text))).classes == ["walk", "flâner"]


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    return Location.parse(folder)


def test_folders_give_labels_and_only_hidden_files_go_unmentioned(tmp_path):
    root = touch(tmp_path, "run/a.MP4", "run/deep/b.avi", "run/._a.MP4", ".git/c.mp4", "loose.mkv", "run/notes.txt")
    (tmp_path / "walk").symlink_to(tmp_path / "run/deep")
    (tmp_path / "run/up").symlink_to(tmp_path)
    (tmp_path / "run/gone.mp4").symlink_to(tmp_path / "nothing")
    listing = list_videos(root)
    labels = {"loose.mkv": None, "run/a.MP4": "run", "run/deep/b.avi": "run", "walk/b.avi": "walk"}
    assert {entry.path: entry.label for entry in listing.entries} == labels
    assert [skipped.path for skipped in listing.skipped] == ["run/gone.mp4", "run/notes.txt"]


def test_classes_select_and_order(tmp_path):
    root = touch(tmp_path, "a/1.mp4", "b/1.mp4", "c/1.mp4")
    listing = list_videos(root, Selection(classes=ClassMap.parse("[c, a]")))
    assert (listing.classes, [entry.label for entry in listing.entries]) == (["c", "a"], ["a", "c"])
    with pytest.raises(UserError, match="names 'd'"):
        ClassMap.parse("[a,d]").require_all(listing.classes, root)


def test_a_few_missing_videos_are_skipped_and_most_are_an_error(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "a/é 1.mp4"))
    listing = list_videos(write(tmp_path, CLEAN))
    assert (listing.classes, [skipped.path for skipped in listing.skipped]) == (["007"], ["b/2.mp4"])
    with pytest.raises(UserError, match="2 of the 3 videos"):
        list_videos(write(tmp_path, CLEAN + "c.mp4,x\n"))
