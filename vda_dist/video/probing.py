"""Telling whether a file is a video, where its name does not say."""

from itertools import islice

import av
from av.container import InputContainer
from av.stream import Disposition

from vda_dist.core.storage import Location
from vda_dist.video.entries import suffix

# Only containers that hold their own pictures are allowed, as FFmpeg would follow a playlist to other files and hosts.
CONTAINERS = (
    "mov,matroska,avi,flv,live_flv,mpeg,mpegts,asf,ogg,gif,apng,mxf,gxf,lxf,dv,ivf,yuv4mpegpipe,rm,ivr,nut,nsv,nuv,swf,"
    "wtv,pva,ty,"
    "dhav,hxvs,ifv,iv8,lmlm4,luodat,mxg,nc,sdr2,cine,ser,"  # Recorders and cameras write these.
    # These are raw streams.
    "h261,h263,h264,hevc,vvc,mpegvideo,m4v,vc1,av1,obu,dirac,dnxhd,cavsvideo,avs2,avs3,mjpeg,mpjpeg,jpeg_pipe"
)
# No decoder is opened, as one that crashed would take the whole job with it.
_OPTIONS = {
    "format_whitelist": CONTAINERS,
    "protocol_whitelist": "none",
    "codec_whitelist": "none",
    "probesize": str(1 << 18),
}
_STILL_BRANDS = ("mif1", "heic", "heix", "avif", "crx ")  # These are photographs in MP4's container.
_PICTURE_FORMATS = ("jpeg_pipe", "mjpeg", "gif", "apng")
_MOST_PICTURES_IN_A_PHOTO = 4  # Its previews and depth maps count as pictures.

_NOT_VIDEO = "it is not a video"
_ENDINGS = {
    _NOT_VIDEO: (
        ".txt .md .log .json .jsonl .xml .yaml .yml .toml .ini .cfg .html .tsv .pdf .doc .docx .xls .xlsx .ods .py .sh"
        " .srt .ass .ssa .smi .nfo .xmp .aae .moi .cpi .idx .gpx .eaf .md5 .sha256 .m3u .m3u8 .pls .mpd .ffconcat .sdp"
        " .jpg .jpeg .png .bmp .tif .tiff .webp .heic .heif .avif .dng .cr2 .cr3 .nef .arw .svg .thm .mpo"
        " .wav .mp3 .m4a .aac .flac .opus .oga .wma .mka .ac3 .amr"
        " .npy .npz .pt .pth .pkl .h5 .mat .parquet .onnx .safetensors .db"
    ),
    "it is an archive; unpack it": ".zip .rar .7z .gz .tgz .bz2 .xz",
    "it is a shard, and those count only in a folder with no video files": ".tar",
    "it is a camera's small copy of another video": ".lrv .lrf",
    "it is a backup or an unfinished copy": (
        ".bak .orig .old .tmp .temp .part .partial .filepart .crdownload .download .!qb .!ut .!sync"
    ),
}
_REASONS = {ending: reason for reason, endings in _ENDINGS.items() for ending in endings.split()}


def why_no_video(root: Location, path: str) -> str | None:
    """Return the reason that a file is no video, or None if it is one. A well-known ending spares opening it."""
    return ruled_out_by_name(path) or _probe(root / path)


def ruled_out_by_name(path: str) -> str | None:
    """Return the reason that a file's ending gives for its being no video, or None."""
    return _REASONS.get(".bak" if path.endswith("~") else suffix(path))


def _probe(location: Location) -> str | None:
    try:
        file = location.open()
    except (FileNotFoundError, PermissionError) as error:
        return f"it cannot be opened ({error})"
    with file:
        if not file.size():
            return "the file is empty"
        try:
            with av.open(file, "r", container_options=_OPTIONS, metadata_errors="ignore") as container:
                return None if _has_moving_pictures(container) else _NOT_VIDEO
        except av.FFmpegError:
            return _NOT_VIDEO


def _has_moving_pictures(container: InputContainer) -> bool:
    """Return whether a container has a picture track that is neither a cover nor a photograph."""
    streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
    if not streams or container.metadata.get("major_brand") in _STILL_BRANDS:
        return False
    pictures = (packet for packet in container.demux(streams[0]) if packet.size)
    if container.format.name not in _PICTURE_FORMATS:
        return True
    return any(islice(pictures, _MOST_PICTURES_IN_A_PHOTO, None))
