"""The training loop."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from passerby.cores import usable_cores
from passerby.errors import DataError, PasserbyError
from passerby.vision.planned import detect_uncalibrated
from passerby_models.data.crops import Crops
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.teaching import with_unlabelled
from passerby_models.evaluation.miss_rate import evaluate
from passerby_models.evaluation.running import detect_all
from passerby_models.training import precision
from passerby_models.training.batches import Batches
from passerby_models.training.checkpoint import FILE_NAME, Checkpoint
from passerby_models.training.memory import keep_freed_memory
from passerby_models.training.optimizer import MovingAverage, Optimizer
from passerby_models.training.processes import Processes
from passerby_models.training.run import Run
from passerby_models.training.start import load_teacher
from passerby_models.training.steps import GraphedStep, Losses, Objective, Step

_LOG_EVERY = 25


class Trainer:
    """Takes a checkpoint, fresh or stored, to the end of its budget."""

    def __init__(self, state: Checkpoint, folder: Path, processes: Processes) -> None:
        self.state = state
        self.folder = folder
        self.processes = processes
        self.run = Run(**state.run)
        self.recipe = state.design.preset.recipe
        self.network = state.design.build().to(processes.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network.load_state_dict(state.tensors["model"])
        self.average = MovingAverage(self.network, self.recipe.ema)
        self.average.network.load_state_dict(state.tensors["ema"])
        self.optimizer = Optimizer(self.network, self.recipe)
        self.optimizer.load(state.tensors["optimizer"])
        if processes.device.type == "cpu":
            precision.keep_slow_layers_in_float(self.network)
            keep_freed_memory()

    @property
    def progress(self) -> float:
        return self.run.progress(self.state.step, self.state.seconds, self.recipe.steps)

    def train(
        self,
        pictures: Sequence[LabelledPicture],
        val: Sequence[LabelledPicture] = (),
        pause_after_minutes: float | None = None,
    ) -> bool:
        """Returns whether the budget was finished, rather than interrupted."""
        state, leads = self.state, self.processes.leads
        step = self._make_step()
        pause_at = state.seconds + 60 * (pause_after_minutes or float("inf"))
        curves = SummaryWriter(self.folder, purge_step=state.step + 1) if leads else None
        layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        interval = 0.2 if sys.stderr.isatty() else 30
        bar = tqdm(total=1.0, initial=self.progress, bar_format=layout, mininterval=interval, disable=not leads)
        batches = self._batches(pictures)
        interrupted = 0.0
        with bar, precision.no_denormals(), _interruptions() as signals:
            while self.progress < 1 and not interrupted and state.seconds < pause_at:
                started = time.monotonic()
                try:
                    batch = next(batches)
                except DataError:  # A damaged picture must not cost the steps since the last save.
                    if leads:
                        self.save()
                    raise
                values = self._learn(step, batch)
                due = any((state.step + 1) % every == 0 for every in (self.run.save_every, self.run.val_every))
                if due or state.step % _LOG_EVERY == 0:  # The only waits for a GPU, which the clock must include.
                    self._require_finite()
                spent, interrupted = self.processes.greatest(time.monotonic() - started, len(signals))
                state.step += 1
                state.seconds += spent
                if curves is None:
                    continue
                if state.step % _LOG_EVERY == 1:
                    for name, value in values.items():
                        curves.add_scalar(f"train/{name}", float(value), state.step)
                    speed = state.step * self.recipe.batch * self.processes.count / state.seconds
                    bar.set_postfix_str(f"step {state.step}, loss {values['loss']:.3f}, {speed:.0f} crops/s", False)
                bar.update(self.progress - bar.n)
                validating = val and (state.step % self.run.val_every == 0 or self.progress == 1)
                if validating or state.step % self.run.save_every == 0:
                    self.save()
                if validating:
                    self._validate(val, curves)
        if curves is not None:
            self.save()
            curves.close()
        return self.progress == 1

    def save(self) -> None:
        self._require_finite()
        self.state.history[-1].update(steps=self.state.step, minutes=round(self.state.seconds / 60, 1))
        self.state.tensors |= {
            "model": self.network.state_dict(),
            "ema": self.average.network.state_dict(),
            "optimizer": self.optimizer.tensors(),
        }
        self.state.save(self.folder / FILE_NAME)

    def _make_step(self) -> Step:
        device, teacher = self.processes.device, None
        if self.run.distil:
            teacher = load_teacher(self.run.distil, self.state.design).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for network in (self.network, teacher):
            if self.run.compile and network is not None:
                network.compile(dynamic=False)
        objective = self.processes.wrap(Objective(self.network, teacher, precision.autocast(device, self.run.amp)))

        def step(pixels: Tensor, table: Tensor) -> Losses:
            losses = objective(pixels, table)
            losses["loss"].backward()
            self.optimizer.step()
            return {name: value.detach() for name, value in losses.items()}

        graphed = device.type == "cuda" and self.network.static_loss and self.processes.count == 1
        return GraphedStep(step) if graphed else step

    def _learn(self, step: Step, batch: Sequence[Tensor]) -> dict[str, Tensor | float]:
        """Queues its work on a GPU, and does not wait for it."""
        number = self.state.step
        torch.manual_seed(hash((self.run.seed, number, self.processes.rank)))
        rate = self.optimizer.schedule(number, self.progress) * self.recipe.rate
        losses = step(*(tensor.to(self.processes.device, non_blocking=True) for tensor in batch))
        self.average.update(number)
        return {"rate": rate, **losses}

    def _require_finite(self) -> None:
        """A loss that is not finite spoils the weights for good, so it is enough to look now and then."""
        if not torch.nn.utils.get_total_norm(self.optimizer.parameters).isfinite():
            raise PasserbyError(f"the loss is not finite by step {self.state.step}; lower recipe.rate and train again")

    def _batches(self, pictures: Sequence[LabelledPicture]) -> Iterator[Sequence[Tensor]]:
        on_gpu = self.processes.device.type == "cuda"
        workers = self.run.workers
        if workers is None:
            workers = min(16, usable_cores() // torch.cuda.device_count()) if on_gpu else 0
        cv2.setNumThreads(0)
        mined = {name: rows.numpy() for name, rows in self.state.tensors.get("data", {}).items()}
        if "unlabelled" in mined:
            pictures = with_unlabelled(pictures, mined["unlabelled"])
        crops = Crops(pictures, self.recipe, self.run.cache_mb * 2**20, mined.get("hard_negatives"))
        return iter(
            DataLoader(
                Batches(crops, self.run.seed, self.processes.rank),
                batch_size=None,
                sampler=range(self.state.step, sys.maxsize),
                num_workers=workers,
                pin_memory=on_gpu,
                worker_init_fn=_leave_group,
                multiprocessing_context="fork" if workers and sys.platform == "linux" else None,  # To share the cache.
            )
        )

    def _validate(self, val: Sequence[LabelledPicture], curves: SummaryWriter) -> None:
        network = self.state.network().to(self.processes.device)
        detect = partial(detect_uncalibrated, network.run_views, geometry=self.state.geometry)
        known = {name: curve.miss_rate for name, curve in evaluate(val, detect_all(detect, val)).items()}
        for name, rate in known.items():
            curves.add_scalar(f"miss_rate/{name}", rate, self.state.step)
        listed = ", ".join(f"{name} {rate:.2f}" for name, rate in known.items())
        tqdm.write(f"step {self.state.step}: miss rate {listed}", sys.stderr)


def _leave_group(_worker: int) -> None:
    """Ctrl-C goes to a whole process group, and a loader that died of it would stop the run before it saves."""
    if hasattr(os, "setsid"):
        os.setsid()


@contextmanager
def _interruptions() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can finish its step and save."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda number, _: received.append(number)) for number in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
