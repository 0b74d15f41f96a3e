"""Parsing a stream's address, named pipe or standard input. Only its `name`, which has no password, is ever shown."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from vda_dist.core.errors import UserError
from vda_dist.video.probing import CONTAINERS

STANDARD_INPUT = "-"
_ADDRESS = re.compile(r"(?P<scheme>rtsps?|https?)://(?P<authority>[^/?#]*)(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?")
JPEG_STREAMS = ("mpjpeg", "mjpeg", "jpeg_pipe")


@dataclass(frozen=True)
class StreamSource:
    """A stream. Its `address` may hold a password. If there is no address, `name` is the path of a pipe."""

    name: str
    address: str | None = field(default=None, repr=False)
    # The file of trusted certificates. It is looked up here, as a helper process may have an older environment.
    ca_file: str | None = field(default_factory=lambda: ssl.get_default_verify_paths().cafile, repr=False)

    @staticmethod
    def of(given: object) -> "StreamSource | None":
        """Return the stream that `given` names, or None if it names no stream."""
        if not isinstance(given, str | os.PathLike):
            return None
        text = os.fspath(given)
        parts = _ADDRESS.fullmatch(text.strip())
        if not parts:
            return StreamSource(text) if text == STANDARD_INPUT or Path(text).is_fifo() else None
        scheme = parts["scheme"].lower()
        host = parts["authority"].rpartition("@")[2]
        if "@" in parts["rest"] or not _HOST.fullmatch(host):  # No part of it is known to be safe to show.
            raise UserError(
                f"The stream's address is unclear. Write it as {scheme}://user:password@host:port/path. In a password, "
                "write / as %2F, ? as %3F and # as %23. After the host, write @ as %40."
            )
        path = re.split(r"[?#;&]|[^/?#;&]*=", parts["rest"])[0]  # Some cameras take /user=admin&password=... as a path.
        return StreamSource(f"{scheme}://{host}{path}", f"{scheme}://{parts['authority']}{parts['rest']}")

    def ffmpeg_options(self) -> dict[str, str]:
        """Return the options to open it with. They allow no local file, whatever a playlist or redirection asks for."""
        if not self.address:
            return {"protocol_whitelist": "none", "format_whitelist": CONTAINERS}
        options = {"tls_verify": "1"} | ({"ca_file": self.ca_file} if self.ca_file else {})
        if self.address.startswith("rtsp"):
            only_video = {"rtsp_transport": "tcp", "allowed_media_types": "video"}
            return options | only_video | {"protocol_whitelist": "tcp,tls", "format_whitelist": "rtsp,mpegts"}
        protocols = "http,https,httpproxy,tcp,tls,crypto"
        return options | {"protocol_whitelist": protocols, "format_whitelist": f"{CONTAINERS},hls,aac"}
