"""What can go wrong while a video is read, without its content being to blame."""

from vda_dist.video.entries import UnreadableVideo


class PassingFault(UnreadableVideo):
    """The video was not read this time, and its content may not be to blame. This must never be stored."""


class NotPermitted(PassingFault):
    """The user may not read the file."""


class Hung(PassingFault):
    """No frame came for `PATIENCE_SECONDS`."""
