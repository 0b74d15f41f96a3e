"""The `vda pack` job."""

from vda_dist.config import Packing
from vda_dist.data.dataset import Dataset
from vda_dist.data.inputs import Selection
from vda_dist.data.listing import list_videos
from vda_dist.data.packing import UNFINISHED, already_packed, pack
from vda_dist.errors import UserError
from vda_dist.events import Listener
from vda_dist.lease import Lease
from vda_dist.runtime.launcher import make_launcher
from vda_dist.storage import Location


def pack_videos(
    videos: str, output: str, selection: Selection, packing: Packing, launcher_kind: str, listen: Listener
) -> Dataset:
    source, destination = Location.parse(videos), Location.parse(output)
    if Dataset.find(source):
        raise UserError(f"{source} is a packed dataset already. Use it as it is, or give the original videos.")
    video_list = Location.parse(selection.video_list) if selection.video_list else None
    listing = list_videos(source, video_list, selection.classes, selection.split)
    if selection.classes:
        selection.classes.require_all(listing.classes, source)
    if dataset := already_packed(listing, destination, packing):
        return dataset
    with make_launcher(launcher_kind) as launcher, Lease(destination).held(listen) as listen:
        if launcher.processes > 1:
            raise UserError("vda pack does not run under torchrun. Start it once.")
        dataset = already_packed(listing, destination, packing) or pack(
            listing, destination, packing, launcher.map, listen
        )
        (destination / UNFINISHED).delete()
    return dataset
