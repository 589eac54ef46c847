"""Making a GPU ready for a new picture size, which can take minutes, without holding a worker."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue


class Preparer:
    """Runs tasks one at a time. Unlike an executor's, its thread does not keep the process from exiting."""

    def __init__(self) -> None:
        self.busy_since: float | None = None
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._work, name="passerby-preparer", daemon=True).start()

    def add(self, task: Callable[[], None]) -> None:
        self._tasks.put(task)

    def stop(self) -> None:
        self._tasks.put(None)

    def _work(self) -> None:
        while task := self._tasks.get():
            self.busy_since = time.monotonic()
            task()
            self.busy_since = None
