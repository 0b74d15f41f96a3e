"""The decoder with which a model reads packed videos."""

import threading
from typing import get_args

import torch

from vda_dist.config.schema import Codec
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.data.decoding.check import DaliFault, compare_on_a_generated_video, instead_of_dali
from vda_dist.data.decoding.decoder import WantedDecoder
from vda_dist.data.decoding.factory import choose_decoder
from vda_dist.video.views import DecoderName

_OPTION = "--decoder"  # Messages call the choice by this name.


class DecoderChoice:
    """Chooses a decoder for each codec, once.

    DALI is tried only when a packed video is first read, so a model that gets only new videos never loads it.
    """

    def __init__(self, wanted: WantedDecoder, device: torch.device, listen: Listener) -> None:
        if wanted not in get_args(WantedDecoder):
            raise UserError(f"'{wanted}' is not a decoder. Choose from: {', '.join(get_args(WantedDecoder))}.")
        self._wanted = wanted
        self._device = device
        self._listen = listen
        self._chosen: dict[Codec, DecoderName] = {}
        self._lock = threading.Lock()

    def of(self, codec: Codec) -> DecoderName:
        """Return the decoder for videos that are packed with `codec`."""
        with self._lock:
            if codec not in self._chosen:
                self._chosen[codec] = self._choose(codec)
            return self._chosen[codec]

    def _choose(self, codec: Codec) -> DecoderName:
        name = choose_decoder(self._wanted, self._device.type == "cuda", {codec}, _OPTION)
        try:
            if name == "dali":
                compare_on_a_generated_video(self._device, codec)
        except DaliFault as fault:
            return instead_of_dali(str(fault), self._wanted, _OPTION, self._listen)
        return name
