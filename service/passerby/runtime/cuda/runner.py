"""The CUDA runner under the `tensorrt` and `torch-cuda` back ends: buckets, lanes and a bounded set of shapes."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from queue import Empty, LifoQueue

from passerby.runtime.cuda.device import Device
from passerby.runtime.cuda.jpeg import GpuJpeg
from passerby.runtime.cuda.lane import Bind, Lane, Recording
from passerby.vision.search import Search
from passerby.vision.views import ViewInput, ViewOutput

log = logging.getLogger(__name__)

ShapeWh = tuple[int, int]
Load = Callable[[ShapeWh, Sequence[int]], Bind]
"""Makes the model ready for a shape and its buckets. It may take minutes."""

BUCKETS = (1, 4, 16, 64)
BATCH_PIXELS = 16 * 640 * 480


def buckets_for(shape_wh: ShapeWh) -> list[int]:
    """The batch sizes that have a graph. A batch is padded to the next one."""
    room = max(1, BATCH_PIXELS // (shape_wh[0] * shape_wh[1]))
    return sorted({min(bucket, room) for bucket in BUCKETS})


@dataclass
class _Ready:
    buckets: list[int]
    recordings: dict[tuple[Lane, int], Recording]
    used: float = field(default_factory=time.monotonic)


class Runner:
    lanes = 3
    batch_pixels = BATCH_PIXELS
    most_shapes = 16
    """Beyond this, the shape that was used longest ago is dropped."""

    def __init__(self, name: str, precision: str, load: Load, device: Device) -> None:
        self.name = name
        self.precision = precision
        self._load = load
        self._gate = device.gate
        self._shapes: dict[ShapeWh, _Ready] = {}
        """Changes only while the gate is held exclusively."""
        with self._gate.building:
            self._lanes = [Lane(device, BATCH_PIXELS, BUCKETS[-1]) for _ in range(self.lanes)]
        self._free: LifoQueue[Lane] = LifoQueue()
        for lane in self._lanes:
            self._free.put(lane)
        self.jpeg = GpuJpeg.open(device)

    def inputs(self, search: Search) -> list[ViewInput]:
        """`search.inputs()`, with the windows on the GPU where that pays."""
        windows = self.jpeg.windows(search.picture, search.plan) if self.jpeg else None
        return search.inputs(windows)

    def is_ready(self, shape_wh: ShapeWh) -> bool:
        return shape_wh in self._shapes

    def prepare(self, shapes: Iterable[ShapeWh]) -> None:
        """Build and capture these shapes now, if that is still to do. Other shapes keep running meanwhile."""
        for shape_wh in shapes:
            if shape_wh not in self._shapes:
                with self._gate.building:
                    if shape_wh not in self._shapes:
                        self._add(shape_wh)

    def run(self, views: Sequence[ViewInput], alone: bool = True) -> list[ViewOutput]:
        """Any number of views, of any shapes. Their batches run side by side on the lanes that are free."""
        outputs: dict[int, ViewOutput] = {}
        waiting = _batches(views)
        while waiting:
            self.prepare([waiting[0][0]])
            with self._gate.shared():
                outputs.update(self._run_some(waiting, views))
        return [outputs[index] for index in range(len(views))]

    def _run_some(self, waiting: deque[tuple[ShapeWh, list[int]]], views: Sequence[ViewInput]) -> dict[int, ViewOutput]:
        """Take batches from `waiting` while there are lanes. Takes none if the first's shape was just dropped."""
        started: list[tuple[Lane, Recording, list[int]]] = []
        outputs: dict[int, ViewOutput] = {}
        with ExitStack() as held:
            while waiting and (ready := self._shapes.get(waiting[0][0])):
                try:
                    lane = self._free.get(block=not started)  # To wait while holding a lane could deadlock.
                except Empty:
                    break
                held.callback(self._free.put, lane)
                held.callback(lane.stream.wait)  # After an error, too, its work must end before it is reused.
                indices = waiting.popleft()[1]
                ready.used = time.monotonic()
                recording = ready.recordings[lane, next(size for size in ready.buckets if size >= len(indices))]
                lane.start(recording, [views[index] for index in indices])
                started.append((lane, recording, indices))
            for lane, recording, indices in started:
                outputs.update(zip(indices, lane.finish(recording, len(indices)), strict=True))
        return outputs

    def _add(self, shape_wh: ShapeWh) -> None:
        if len(self._shapes) >= self.most_shapes:
            with self._gate.exclusive():
                del self._shapes[min(self._shapes, key=lambda shape: self._shapes[shape].used)]
        started, buckets = time.monotonic(), buckets_for(shape_wh)
        bind, recordings = self._load(shape_wh, buckets), {}
        for bucket in reversed(buckets):  # The smaller ones then fit in the memory that the largest took.
            for lane in self._lanes:
                with self._gate.exclusive():
                    recordings[lane, bucket] = lane.record(bind, shape_wh, bucket)
        with self._gate.exclusive():
            self._shapes[shape_wh] = _Ready(buckets, recordings)
        log.info("%s is ready for %dx%d after %.1f s", self.name, *shape_wh, time.monotonic() - started)


def _batches(views: Sequence[ViewInput]) -> deque[tuple[ShapeWh, list[int]]]:
    """The views' indices, in groups of one shape that fit its largest bucket."""
    by_shape: dict[ShapeWh, list[int]] = {}
    for index, view in enumerate(views):
        by_shape.setdefault(view.shape_wh, []).append(index)
    batches: deque[tuple[ShapeWh, list[int]]] = deque()
    for shape_wh, indices in by_shape.items():
        room = buckets_for(shape_wh)[-1]
        batches.extend((shape_wh, indices[start : start + room]) for start in range(0, len(indices), room))
    return batches
