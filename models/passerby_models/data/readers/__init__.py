"""Label files of every supported format, read into `LabelledPicture`s."""

from collections.abc import Sequence
from pathlib import Path

from passerby.errors import DataError
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.readers import coco
from passerby_models.data.readers.parsing import some_of

FORMATS = {"coco": coco.read}


def read_labels(path: Path, images: Path | None = None, format: str | None = None) -> list[LabelledPicture]:
    """Read a label file or folder. Pictures are looked for under `images`, else by the format's layout."""
    return FORMATS[format or "coco"](path, images)


def require_pictures(pictures: Sequence[LabelledPicture]) -> None:
    """Raise unless every picture's file exists."""
    missing = [path for path in dict.fromkeys(picture.path for picture in pictures) if not path.is_file()]
    if missing:
        raise DataError(
            f"{len(missing)} labelled picture file(s) are missing: {some_of(missing)}. "
            "If they are in another folder, name it with --images"
        )
