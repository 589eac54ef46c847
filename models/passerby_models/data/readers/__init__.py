"""Label files of every supported format, read into `LabelledPicture`s."""

from collections.abc import Sequence
from pathlib import Path

from passerby.errors import DataError
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.readers import caltech, citypersons, coco, mot, voc, yolo
from passerby_models.data.readers.parsing import some_of
from passerby_models.data.readers.recognise import recognise

FORMATS = {
    "coco": coco.read,
    "yolo": yolo.read,
    "voc": voc.read,
    "mot": mot.read,
    "citypersons": citypersons.read,
    "caltech": caltech.read,
}


def read_labels(
    path: Path, images: Path | None = None, format: str | None = None, *, split: str = "train"
) -> list[LabelledPicture]:
    """Read a label file or folder. Pictures are looked for under `images`, else by the format's layout.

    `split` chooses among the parts of a YOLO data set; in the other formats the path does.
    """
    if not path.exists():
        raise DataError(f"{path}: no such label file or folder")
    if images is not None and not images.is_dir():
        raise DataError(f"{images}: no such folder of pictures")
    format = format or recognise(path)
    if format not in FORMATS:
        raise DataError(f"unknown label format {format!r}; choose from {', '.join(FORMATS)}")
    pictures = yolo.read(path, images, split) if format == "yolo" else FORMATS[format](path, images)
    if not pictures:
        raise DataError(f"{path}: holds no pictures with {format} labels")
    return pictures


def require_pictures(pictures: Sequence[LabelledPicture]) -> None:
    """Raise unless every picture's file exists."""
    missing = [path for path in dict.fromkeys(picture.path for picture in pictures) if not path.is_file()]
    if missing:
        raise DataError(
            f"{len(missing)} labelled picture file(s) are missing: {some_of(missing)}. "
            "If they are in another folder, name it with --images"
        )
