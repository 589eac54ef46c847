"""Caltech's .vbb label files, one per video. A picture's id is set, video and frame: `set06/V000/30`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from passerby.errors import DataError
from passerby.files import files_under
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.readers.boxes import Box, corners, labelled, visible_share
from passerby_models.data.readers.files import locate
from passerby_models.data.readers.parsing import located, read_mat
from passerby_models.data.readers.seq import frame_spans

FRAME_STEP = 30
"""The benchmark takes frames 30, 60 and so on, counted from 1."""
_KEPT = {"person", "person?", "people", "ignore"}


def read(path: Path, images: Path | None) -> list[LabelledPicture]:
    return [picture for file in files_under(path, {".vbb"}) for picture in _video(file, images)]


def _video(path: Path, images: Path | None) -> Iterator[LabelledPicture]:
    with located(f"{path}: not Caltech labels"):
        record = read_mat(path)["A"][0, 0]
        frames, labels = record["objLists"].ravel(), ["".join(label) for label in record["objLbl"].ravel()]
    folder = path.parent.resolve()
    root = folder.parent.parent
    folders = [images / folder.name, images] if images else [root / folder.name, root / "videos" / folder.name, folder]
    video = locate(folders, f"{path.stem}.seq")
    spans = frame_spans(video) if video.is_file() else None
    for frame in range(FRAME_STEP, len(frames) + 1, FRAME_STEP):
        if spans is not None and frame > len(spans):
            raise DataError(f"{video}: ends after {len(spans)} frames, but {path} labels {len(frames)}")
        with located(f"{path}, frame {frame}"):
            tracks = [(labels[int(track["id"].item()) - 1], track) for track in frames[frame - 1].ravel()]
            boxes = [_box(label, track) for label, track in tracks if label in _KEPT]
        yield labelled(f"{folder.name}/{path.stem}/{frame}", video, boxes, spans[frame - 1] if spans else None)


def _box(label: str, track: Any) -> Box:
    full, visible = (track[field].astype(np.float64).ravel() for field in ("pos", "posv"))
    return Box(corners(full), label != "person", visible_share(visible, full) if visible.any() else math.inf)
