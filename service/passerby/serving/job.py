"""One picture on its way through the workers."""

import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from passerby.runtime.model import Model
from passerby.vision.detections import Detections
from passerby.vision.options import Options
from passerby.vision.picture import Picture
from passerby.vision.search import Search
from passerby.vision.views import ViewInput, ViewOutput


@dataclass(eq=False, slots=True, weakref_slot=True)
class Job:
    model: Model
    picture: bytes | Picture
    options: Options
    result: Future[Detections] = field(default_factory=Future)
    """Cancelling it drops whatever work has not started."""
    submitted: float = field(default_factory=time.perf_counter)
    prepared: bool = False
    """It has had its turn at making the back end ready for its shapes."""
    search: Search | None = None
    outputs: dict[int, ViewOutput] = field(default_factory=dict)

    def settle(self, outcome: Detections | BaseException) -> None:
        with suppress(InvalidStateError):  # The caller may leave at any moment.
            if isinstance(outcome, BaseException):
                self.result.set_exception(outcome)
            else:
                self.result.set_result(outcome)


@dataclass(frozen=True, slots=True)
class Piece:
    """One view of a job."""

    job: Job
    index: int
    view: ViewInput

    @property
    def pixels(self) -> int:
        return self.view.shape_wh[0] * self.view.shape_wh[1]
