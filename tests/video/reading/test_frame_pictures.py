"""The pictures of frame folders, and grey of more than 8 bits."""

import io

import av
import numpy as np
import pytest
from PIL import Image

from tests.data.packing.test_packing import decoded
from tests.footage import number_of, picture
from vda_dist.config.schema import Packing
from vda_dist.core.storage import Location
from vda_dist.video import originals
from vda_dist.video.entries import Entry, Span, UnreadableVideo
from vda_dist.video.packed.transcode import transcode
from vda_dist.video.reading.timeline import no_tick


def greys(video):
    return np.array([frame.to_ndarray(format="rgb24")[..., 1] for frame in decoded(video.content)])


def packed_frames(folder, span=None):
    entry = Entry(".", "", span=span, is_frames=True)
    return greys(originals.pack_original(Location.parse(folder), entry, Packing(frame_rate=10), no_tick).video)


def thermal(number):
    """A wall, a warm person who comes at the third frame, something hotter from the tenth on, and a dead pixel."""
    values = np.full((64, 64), 7800, np.uint16)
    values[:16, :16], values[:16, 48:] = 7800 + 300 * (number >= 2), 7800 + 600 * (number >= 10)
    values[40, 40] = 65535 * (number >= 2) or 7800
    return values


def assert_steady_contrast(frames):
    wall, person = frames[:, 56, 8].astype(int), frames[2:, 8, 8].astype(int)
    assert np.ptp(wall) <= 4 and np.ptp(person) <= 4 and person.min() - wall.max() > 100


@pytest.mark.parametrize(
    ("ending", "stored"),
    [("png", np.uint16), ("tiff", np.uint16), ("tiff", np.int32), ("tiff", lambda values: np.float32(values / 400))],
)
def test_thermal_frames_keep_their_contrast_without_flicker(ending, stored, tmp_path):
    for number in range(20):
        Image.fromarray(stored(thermal(number))).save(tmp_path / f"{number}.png", ending)
    assert_steady_contrast(whole := packed_frames(tmp_path))
    np.testing.assert_allclose(packed_frames(tmp_path, Span(0.3, 0.8))[:, 8, 8], whole[3:8, 8, 8], atol=4)


def test_a_16_bit_video_and_its_segments_have_one_scaling():
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="matroska") as output:
        track = output.add_stream("ffv1", 10)
        track.width, track.height, track.pix_fmt = 64, 64, "gray16le"
        for frame in [*(av.VideoFrame.from_ndarray(thermal(n), format="gray16le") for n in range(20)), None]:
            output.mux(track.encode(frame))
    assert_steady_contrast(whole := greys(transcode(buffer, Packing())))
    np.testing.assert_allclose(greys(transcode(buffer, Packing(), Span(0.3, 0.8)))[:, 8, 8], whole[3:8, 8, 8], atol=4)


def test_16_bit_frames_that_use_their_range_keep_their_tones(tmp_path):
    Image.fromarray(picture(5).astype(np.uint16) * 257).save(tmp_path / "1.png")
    np.testing.assert_allclose(packed_frames(tmp_path)[0, 8, [8, 24]], [235, 20], atol=3)


def test_frames_of_any_format_mode_and_size_make_one_video(tmp_path):
    kinds = [
        ("bmp", "RGB"),
        ("bmp", "P"),
        ("tiff", "CMYK"),
        ("tiff", "1"),
        ("webp", "RGBA"),
        ("png", "LA"),
        ("jpeg", "L"),
    ]
    for number, (kind, mode) in enumerate(kinds):
        image = Image.fromarray(picture(number, 48 + 12 * number)).convert(mode, dither=Image.Dither.NONE)
        image.save(tmp_path / f"{number}.png", kind)  # A picture is known by its content.
    assert [number_of(frame) for frame in packed_frames(tmp_path)] == list(range(len(kinds)))

    (tmp_path / "0.png").write_bytes((tmp_path / "0.png").read_bytes()[:500])
    with pytest.raises(UnreadableVideo, match=r"its frame 0\.png is damaged"):
        packed_frames(tmp_path)
