"""The `vda pack` job."""

from vda_dist.config import Packing
from vda_dist.data.dataset import Dataset
from vda_dist.data.listing import list_videos
from vda_dist.data.lists import read_class_list
from vda_dist.data.packing import UNFINISHED, already_packed, pack
from vda_dist.errors import UserError
from vda_dist.events import Listener
from vda_dist.runtime.launcher import make_launcher
from vda_dist.storage import Location


def pack_videos(
    videos: str,
    output: str,
    video_list: str | None,
    class_list: str | None,
    packing: Packing,
    launcher_kind: str,
    listen: Listener,
) -> Dataset:
    source, destination = Location.parse(videos), Location.parse(output)
    if Dataset.find(source):
        raise UserError(f"{source} is a packed dataset already. Use it as it is, or give the original videos.")
    classes = read_class_list(Location.parse(class_list)) if class_list else None
    listing = list_videos(source, Location.parse(video_list) if video_list else None, classes)
    if dataset := already_packed(listing, destination, packing):
        return dataset
    with make_launcher(launcher_kind) as launcher:
        dataset = pack(listing, destination, packing, launcher.map, listen)
    (destination / UNFINISHED).delete()
    return dataset
