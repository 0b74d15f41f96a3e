"""Folders of any number of Kinetics-sized clips, made from a few real or generated ones."""

import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import torch
import torch.nn.functional as F

CLASS_NAMES = ("abseiling", "cooking", "dancing", "juggling")  # The default backbone reads them.
CLASSES = len(CLASS_NAMES)
WIDTH, HEIGHT, FRAMES, RATE = 340, 256, 300, 30
BIT_RATE = 550_000  # Real Kinetics clips of this size have 300,000 to 600,000 bits a second.


def _texture(random):
    """Return a picture [1, 3, 512, 512] that has detail at every scale, as a photograph has."""
    layers = [
        F.interpolate(torch.randn(1, 3, side, side, generator=random), 512, mode="bicubic") * side**-0.3
        for side in (4, 16, 64, 256)
    ]
    colours = sum(layers)
    return 0.5 + 0.1 * colours + 0.3 * colours.mean(1, keepdim=True)


def _filmed(picture, pose):
    """Return the picture as a camera sees it. `pose` is its turn, its zoom and its shift in two directions."""
    turn, zoom, right, down = pose.tolist()
    scale = 0.6 + zoom
    transform = torch.tensor([[[scale, -turn, right], [turn, scale * HEIGHT / WIDTH, down]]])
    grid = F.affine_grid(transform, [1, 3, HEIGHT, WIDTH], align_corners=False)
    return F.grid_sample(picture, grid, padding_mode="reflection", align_corners=False)


def generate_clip(file, seed):
    """Write ten seconds of shapes that move before a shaking scene, with x264's own choice of frame types."""
    random = torch.Generator().manual_seed(seed)
    scene = _texture(random)
    shapes = torch.cat([_texture(random), F.avg_pool2d(_texture(random)[:, :1], 9, 1, 4)], 1)
    speeds = torch.zeros(2, 4)
    poses = torch.zeros(2, 4)
    with av.open(file, "w") as output:
        stream = output.add_stream("libx264", RATE, width=WIDTH, height=HEIGHT, bit_rate=BIT_RATE)
        stream.thread_count = 1  # More threads would cut each frame into slices.
        for _ in range(FRAMES):
            speeds = 0.8 * speeds + 0.003 * torch.randn(2, 4, generator=random) - 0.004 * poses
            poses = poses + speeds
            front = _filmed(shapes, poses[1])
            pixels = torch.where(front[:, 3:] > 0.6, front[:, :3], _filmed(scene, poses[0]))
            picture = (255 * pixels[0].clamp(0, 1)).byte().movedim(0, -1).contiguous().numpy()
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        output.mux(stream.encode(None))


def originals_of(clips, scratch):
    """Return the MP4 files in the folder `clips`. If that is None, generate some."""
    if clips is not None:
        return sorted(Path(clips).glob("*.mp4"))
    files = [scratch / f"generated-{seed}.mp4" for seed in range(CLASSES)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(generate_clip, files, range(CLASSES)))
    return files


def fill_folder(folder, originals, videos):
    """Write that many copies of the `originals` into class folders, and return their paths.

    Each copy ends in a box of padding that holds its path, so no cache takes two of them for one video.
    """
    files = [folder / CLASS_NAMES[number % CLASSES] / f"{number:06d}.mp4" for number in range(videos)]
    contents = [original.read_bytes() for original in originals]
    for number, file in enumerate(files):
        mark = str(file.relative_to(folder.parent)).encode()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(contents[number % len(contents)] + struct.pack(">I4s", 8 + len(mark), b"free") + mark)
    return files
