"""Writing lines of `metrics.jsonl` as TensorBoard curves."""

from collections.abc import Sequence
from pathlib import Path

from vda_dist.core.storage import Location
from vda_dist.core.temporary import scratch_folder
from vda_dist.runs.metrics import MetricsLine


def write_curves(folder: Location, lines: Sequence[MetricsLine]) -> None:
    """Write `lines` as a new event file, since object stores cannot append.

    The file is named by its last step, so writing the same steps again replaces it.
    """
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto import event_pb2, summary_pb2

    with scratch_folder() as scratch:
        writer = EventsWriter(f"{scratch}/events")
        for line in lines:
            values = [summary_pb2.Summary.Value(tag=name, simple_value=value) for name, value in line.values.items()]
            summary = summary_pb2.Summary(value=values)
            writer.write_event(event_pb2.Event(wall_time=line.time, step=line.step, summary=summary))
        writer.close()
        written = next(Path(scratch).iterdir())
        (folder / f"events.out.tfevents.{lines[-1].step:09d}").write(written.read_bytes())
