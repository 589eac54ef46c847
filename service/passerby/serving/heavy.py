"""The bound on how many huge pictures are held decoded at once."""

from collections import deque

from passerby.serving.job import Job

HEAVY_PIXELS = 16_000_000
"""A picture with more pixels than this, decoded and scaled together, needs a place."""


class Places:
    """Not thread-safe: the batcher holds a lock round it."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._held: set[Job] = set()
        self._parked: deque[Job] = deque()

    def enter(self, job: Job) -> bool:
        """Whether the job has a place. If not, it is parked until `leave` returns it."""
        if job in self._held or len(self._held) < self._count:
            self._held.add(job)
            return True
        self._parked.append(job)
        return False

    def leave(self, job: Job) -> Job | None:
        """The parked job that takes this one's place, if any."""
        self._held.discard(job)
        if job in self._parked:
            self._parked.remove(job)
        if not self._parked or len(self._held) == self._count:
            return None
        self._held.add(following := self._parked.popleft())
        return following
