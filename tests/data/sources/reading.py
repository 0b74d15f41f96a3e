"""Reading a list as a listing does, without looking for its videos."""

from vda_dist.data.sources.rows import without_repeats
from vda_dist.data.sources.video_lists import VideoList


def read_video_list(place, split=None):
    return without_repeats(VideoList.read(place, split).rows, place)
