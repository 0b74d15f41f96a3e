"""Reading the flow of a dataset's videos as clips."""

from vda_dist.config.schema import Flow, Sampling
from vda_dist.core.seeds import Seeds
from vda_dist.core.storage import Location
from vda_dist.data.cache.records import Records
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.data.decoding.decoder import Decoder
from vda_dist.data.decoding.normalising import normalised_clips
from vda_dist.data.loading.flow.estimation import flow_records, flow_store, pictures_in
from vda_dist.data.loading.flow.pictures import flow_clips
from vda_dist.data.loading.readers import ClipReader, Loaded
from vda_dist.video.views import Rows


class FlowReader(ClipReader):
    """Reads flow with the same frames, crops and flips as a `ClipReader`, in the form that `decoder` gives.

    The flow comes from the `cache`. Flow that the cache has lost, or all flow if there is no cache, is estimated here.
    """

    def __init__(
        self,
        index: VideoIndex,
        sampling: Sampling,
        decoder: Decoder,
        crop_apart: bool,
        flow: Flow,
        cache: Location | None,
    ) -> None:
        super().__init__(index, sampling, decoder, crop_apart)
        self._flow = flow
        self._records = None
        if cache:
            store = flow_store(cache, flow)
            keys = index.picture_keys
            self._records = Records(store, keys, store.locate(keys))
            self.is_remote = bool(cache.scheme)

    def read(self, rows: Rows, seeds: Seeds | None) -> Loaded:
        views = self.views(rows, seeds)
        settings = self.decoder.settings
        if self._records:
            records = self._records.read(rows, self._estimated)
        else:
            records = [record.content for record in self._estimated(rows)]
        videos = zip(records, views.frames, self.index.frame_counts[rows].tolist(), strict=True)
        pictures = [picture for video in videos for picture in pictures_in(*video, self._flow.gap)]
        clips = flow_clips(pictures, views, settings.size).to(settings.device)
        return Loaded(normalised_clips(clips, settings.mean, settings.std), views, sum(map(len, records)))

    def _estimated(self, rows: Rows) -> list[Record]:
        return list(flow_records(self._flow, self.index.part(rows), self.decoder.settings.device))
