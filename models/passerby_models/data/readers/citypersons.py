"""CityPersons' MATLAB files. Pictures are numbered from 1 in file order, as in its result files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from passerby_models.data.labels import LabelledPicture
from passerby_models.data.readers.boxes import Box, corners, labelled, visible_share
from passerby_models.data.readers.files import locate, one_file
from passerby_models.data.readers.parsing import located, read_mat

_PEDESTRIAN = 1


def read(path: Path, images: Path | None) -> list[LabelledPicture]:
    path = one_file(path, ".mat")
    with located(f"{path}: not CityPersons labels"):
        (cells,) = read_mat(path).values()
    pictures = []
    for id, cell in enumerate(cells.ravel(), 1):
        with located(f"{path}, picture {id}"):
            record = cell[0, 0]
            # The stored integer types are as small as 8 bits, in which areas overflow.
            boxes = [_box(row) for row in record["bbs"].astype(np.float64) if row.size]
            pictures.append(labelled(id, picture_file(path, images, str(record["im_name"][0])), boxes))
    return pictures


def picture_file(labels: Path, images: Path | None, name: str) -> Path:
    """Where a picture lies in a Cityscapes tree, given any level of that tree."""
    roots = [images] if images else [labels.parent, labels.absolute().parent.parent]
    city = name.partition("_")[0]
    places = [f"{top}{split}/{city}" for top in ("leftImg8bit/", "") for split in ("val", "train")]
    return locate([root / place for root in roots for place in (*places, city, "images", "")], name)


def _box(row: NDArray[np.float64]) -> Box:
    if len(row) != 10:
        raise ValueError(f"a row is class, box, instance and visible box: 10 numbers, not {len(row)}")
    return Box(corners(row[1:5]), row[0] != _PEDESTRIAN, visible_share(row[6:], row[1:5]))
