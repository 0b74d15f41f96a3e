"""Paths that mean the same on every worker."""

from tests.support import configure
from vda_dist.jobs.absolute_paths import with_absolute_paths


def test_all_is_a_word_among_lists_and_a_folder_among_targets():
    settings = ["source=films", "target=[door,all]", "lists.target=[door.csv,all]", "root=/data", "output=run"]
    config = with_absolute_paths(configure(settings))
    assert config.target == ("/data/door", "/data/all")
    assert config.lists.target == ("/data/door.csv", "all")
