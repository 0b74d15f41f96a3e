"""What a decoder is asked for: the frames, the crop and the flip of each video."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
DecoderName = Literal["dali", "pyav"]


@dataclass(frozen=True)
class Views:
    """One view of each of B videos. All frames of a video share its flip and, for a decoder, its crop."""

    frames: Rows  # [B, clips, frames]
    boxes: NDArray[np.float64]  # [B, 4] or [B, clips, 4]: left, top, right, bottom, as fractions of the frame
    flips: NDArray[np.bool_]  # [B]

    def by_clip(self) -> "Views":
        """Return the same views with each clip as a separate video, so that each can have a different crop."""
        videos, clips, frames = self.frames.shape
        boxes = np.broadcast_to(self.boxes.reshape(videos, -1, 4), (videos, clips, 4))
        return Views(self.frames.reshape(-1, 1, frames), boxes.reshape(-1, 4), self.flips.repeat(clips))

    def clips_share_pixels(self) -> NDArray[np.bool_]:
        """Return, for each video, whether two consecutive clips overlap in time and have the same crop, [B]."""
        boxes = self.by_clip().boxes.reshape(len(self.frames), -1, 4)
        overlap = self.frames[:, :-1, -1] >= self.frames[:, 1:, 0]
        return np.asarray((overlap & (boxes[:, :-1] == boxes[:, 1:]).all(2)).any(1))


class LazyViews(Views):
    """Views that are planned only when they are first read. With cached features, most methods never read them."""

    def __init__(self, plan: Callable[[], Views]) -> None:
        vars(self)["_plan"] = plan

    def __getattr__(self, name: str) -> Any:
        if "_plan" not in vars(self):
            raise AttributeError(name)
        plan = vars(self).pop("_plan")
        vars(self).update(vars(plan()))
        return getattr(self, name)
