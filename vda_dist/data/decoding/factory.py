"""Choosing a decoder, and building it. DALI is imported only when it is chosen."""

import importlib.util
from functools import lru_cache

from vda_dist.config.schema import Codec
from vda_dist.core.errors import UserError
from vda_dist.data.decoding.decoder import Decoder, DecodeSettings, WantedDecoder
from vda_dist.video.views import DecoderName


def choose_decoder(wanted: WantedDecoder, gpu: bool, codecs: set[Codec], key: str = "loader.decoder") -> DecoderName:
    """Return the decoder to try. `key` names the setting whose value is `wanted`, for error messages."""
    installed = bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"))
    if wanted == "auto":
        return "dali" if gpu and installed else "pyav"
    if wanted == "dali" and not installed:
        raise UserError(f"{key}=dali needs the package nvidia-dali-cuda130. Install it, or use pyav.")
    if wanted == "dali" and not gpu and codecs != {"vp9"}:
        raise UserError(
            f"{key}=dali reads H.264 only on a GPU. Use {key}=pyav, or pack as VP9 "
            "(pack.codec=vp9, or `vda pack --codec vp9`)."
        )
    return wanted


@lru_cache(maxsize=4)  # Each holds threads, or a pipeline on the GPU.
def build_decoder(name: DecoderName, settings: DecodeSettings) -> Decoder:
    """Return a decoder with these settings. Callers with equal settings share one."""
    if name == "dali":
        from vda_dist.data.decoding.dali import DaliDecoder

        return DaliDecoder(settings)
    from vda_dist.data.decoding.pyav import PyavDecoder

    return PyavDecoder(settings)
