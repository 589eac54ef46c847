"""What `passerby adapt` gains: it adapts on each video's first half, and is scored on the second half's true boxes.

The folder holds NAME.mp4 and NAME.txt (frame, id, x, y, width, height, counted). The first seed runs the whole
command. Later seeds reuse its model-labelled frames and repeat only the training. Finished runs in --work are kept.
`miss_rate` counts everyone, hidden or not, and `mostly_visible` only those whom no one in front covers by over 35%.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np

from passerby import Detector
from passerby.cli.adapt import LABELLED, TRAINING_SHARE
from passerby.cli.main import main as passerby
from passerby.cli.train import WORSE
from passerby.runtime.bundle import RESULT
from passerby.video.file import VideoFile
from passerby.video.writer import VideoWriter
from passerby.vision.boxes import areas, intersections
from passerby_models.data.labels import LabelledPicture
from passerby_models.evaluation.miss_rate import evaluate
from passerby_models.evaluation.verdict import Score


def write_first_half(video: Path, half: int, path: Path) -> None:
    writer = VideoWriter(path)
    for frame in VideoFile(video):
        if frame.index < half:
            writer.add(frame.pixels(), frame.time)
    writer.close()


def with_visibility(picture: LabelledPicture) -> LabelledPicture:
    """The tracks state none, so each box is taken to be hidden by those whose feet are lower."""
    xyxy = picture.xyxy
    hidden = (intersections(xyxy, xyxy) * (xyxy[:, 3] > xyxy[:, 3:])).sum(1)
    return replace(picture, visibility=(1 - hidden / areas(xyxy)).clip(min=0))


def score(model: str, video: Path, truth: np.ndarray, half: int, step: int) -> dict[str, float]:
    """On every `step`th frame of the second half. The time is the CPU time of a call with the default options."""
    detector, pictures, detections, seconds = Detector(model, backend="onnxruntime", threads=1), [], [], []
    for frame in VideoFile(video):
        if frame.index >= half and frame.index % step == 0:
            rows = truth[truth[:, 0] == frame.index + 1]
            xyxy = np.column_stack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
            pictures.append(LabelledPicture(frame.index, video, xyxy, rows[:, 6] == 0, np.ones(len(rows))))
            found = detector.detect(frame.pixels(), min_confidence=0)
            detections.append(np.column_stack([found.xyxy, found.confidence]))
            started = time.thread_time()
            detector.detect(frame.pixels())
            seconds.append(time.thread_time() - started)
    result = Score.of(pictures, detections, detector.model.bundle.calibration.min_confidence)
    return vars(result) | {
        "miss_rate": round(result.miss_rate, 2),
        "mostly_visible": round(evaluate(list(map(with_visibility, pictures)), detections)["all"].miss_rate, 2),
        "ms": round(1000 * float(np.median(seconds)), 2),
    }


def adapt(args: argparse.Namespace, first_half: Path, seed: int) -> Path | None:
    """The adapted model, or None if the verdict refused it."""
    out, first = (first_half.with_name(f"{first_half.stem}-{number}") for number in (seed, args.seeds[0]))
    finished = out / "finished"
    if not finished.exists():
        if out.exists():
            raise SystemExit(f"{out} holds an unfinished run; remove it")
        if out == first:
            words = ["adapt", first_half, "--model", args.model, "--teacher", args.teacher, "--minutes", args.minutes]
            words += ["--frames", args.frames] if args.frames else []
        else:
            words = ["train", "--from", args.model, "--labels", first / LABELLED, "--complete-labels"]
            words += [] if args.steps else ["--minutes", args.minutes * TRAINING_SHARE]
        words += ["--steps", args.steps] if args.steps else []
        started = time.monotonic()
        if passerby([*map(str, words), "--out", str(out), "--seed", str(seed)]) not in (0, WORSE):
            raise SystemExit(f"adapting failed; remove {out} before trying again")
        finished.write_text(f"{(time.monotonic() - started) / 60:.1f} minutes\n")
    print(f"{out.name} took {finished.read_text()}", end="")
    return out / RESULT if (out / RESULT).is_dir() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--work", type=Path, required=True, help="a folder for the runs")
    add("--minutes", type=float, default=15)
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--videos", nargs="+", help="names (default: all)")
    add("--model", default="ccfnet")
    add("--teacher", default="ccfnet-large")
    add("--frames", type=int, help="with --steps, fixes the work on a busy machine")
    add("--steps", type=int)
    add("--score-every", type=int, default=1, metavar="FRAMES")
    args = parser.parse_args()

    args.work.mkdir(parents=True, exist_ok=True)
    shares = []
    for name in args.videos or sorted(video.stem for video in args.folder.glob("*.mp4")):
        video, truth = args.folder / f"{name}.mp4", np.loadtxt(args.folder / f"{name}.txt", delimiter=",")
        half, first_half = int(truth[:, 0].max()) // 2, args.work / video.name
        if not first_half.exists():
            write_first_half(video, half, first_half)
        before = score(args.model, video, truth, half, args.score_every)
        print(json.dumps({"video": name, "seed": None, **before}), flush=True)
        for seed in args.seeds:
            bundle = adapt(args, first_half, seed)  # A user whose result is refused keeps the first model.
            after = score(str(bundle), video, truth, half, args.score_every) if bundle else before
            print(json.dumps({"video": name, "seed": seed, "refused": not bundle, **after}), flush=True)
            shares.append(after["miss_rate"] / max(before["miss_rate"], 0.01))
    print(f"The miss rate falls by {1 - mean(shares):.0%} on average, and by {1 - max(shares):.0%} at the least.")


if __name__ == "__main__":
    main()
