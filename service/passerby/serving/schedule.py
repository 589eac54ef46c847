"""Which work comes next. There is no timer: a free worker takes what is waiting.

Work goes in rounds. A source (a camera, or a request) gets one picture into each round, and a picture gets
`ROUND_PIXELS` of its views into each, so neither a busy camera nor a huge picture holds up the others.
"""

import heapq
from collections import Counter
from collections.abc import Hashable
from itertools import count

from passerby.runtime.model import Model
from passerby.serving.job import Job, Piece

ROUND_PIXELS = 1280 * 1280

Turn = tuple[int, int]
"""The round, then the order of arrival."""


class Schedule:
    """Not thread-safe: the batcher holds a lock round it."""

    def __init__(self) -> None:
        self._round = 0
        self._arrivals = count()
        self._last_round: dict[Hashable, int] = {}
        self._undecoded: list[tuple[Turn, Job]] = []
        self._queues: dict[tuple[Model, tuple[int, int]], list[tuple[Turn, int, Piece]]] = {}
        self._running: Counter[Model] = Counter()

    def add(self, job: Job, source: Hashable = None) -> None:
        round_ = max(self._round, self._last_round.get(source, 0)) + 1
        if source is not None:
            self._last_round[source] = round_
        heapq.heappush(self._undecoded, ((round_, next(self._arrivals)), job))

    def add_pieces(self, pieces: list[Piece]) -> None:
        """Queue a decoded job's views, by model and shape."""
        arrival, before = next(self._arrivals), 0
        for piece in pieces:
            turn = (self._round + before // ROUND_PIXELS, arrival)
            queue = self._queues.setdefault((piece.job.model, piece.view.shape_wh), [])
            heapq.heappush(queue, (turn, piece.index, piece))
            before += piece.pixels

    def take(self, alone: bool) -> Job | list[Piece] | None:
        """A job to decode or a batch to run. With `alone`, one batch runs at a time, on every core."""
        self._forget_abandoned()
        ready = [
            (queue[0][:2], key)
            for key, queue in self._queues.items()
            if self._running[key[0]] < (1 if alone else key[0].backend.lanes)
        ]
        if self._undecoded and self._worth_decoding(*self._undecoded[0]):
            turn, job = heapq.heappop(self._undecoded)
            self._advance(turn[0])
            return job
        if not ready:
            return None
        (turn, _), key = min(ready, key=lambda entry: entry[0])
        self._advance(turn[0])
        queue, batch = self._queues[key], list[Piece]()
        room = max(1, key[0].backend.batch_pixels // queue[0][2].pixels)
        while queue and len(batch) < room:
            piece = heapq.heappop(queue)[2]
            if not piece.job.result.done():
                batch.append(piece)
        self._running[key[0]] += 1
        return batch

    def finished(self, batch: list[Piece]) -> None:
        self._running[batch[0].job.model] -= 1

    def _worth_decoding(self, turn: Turn, job: Job) -> bool:
        """Decode until a batch's worth of views is ahead of this job, and no further."""
        ahead = sum(
            piece.pixels
            for (model, _), queue in self._queues.items()
            if model is job.model or self._running[model] < model.backend.lanes
            for (round_, _), _, piece in queue
            if round_ <= turn[0]
        )
        return ahead < job.model.backend.batch_pixels

    def _advance(self, round_: int) -> None:
        if round_ > self._round:
            self._round = round_
            self._last_round = {source: last for source, last in self._last_round.items() if last > round_}

    def _forget_abandoned(self) -> None:
        while self._undecoded and self._undecoded[0][1].result.done():
            heapq.heappop(self._undecoded)
        for key, queue in list(self._queues.items()):
            while queue and queue[0][2].job.result.done():
                heapq.heappop(queue)
            if not queue:
                del self._queues[key]
