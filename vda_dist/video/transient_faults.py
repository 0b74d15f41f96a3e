"""Transient errors: what can go wrong while a video is read, without its content being to blame."""

from vda_dist.video.entries import UnreadableVideo


class TransientFault(UnreadableVideo):
    """The video was not read this time, and its content may not be to blame. This must never be stored."""


class NotPermitted(TransientFault):
    """The user may not read the file."""


class Hung(TransientFault):
    """No frame came for `TIMEOUT_SECONDS`."""
