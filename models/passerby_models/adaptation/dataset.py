"""Model-labelled frames as a COCO data set in CVAT's layout, with a contact sheet."""

import json
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from tqdm import tqdm

from passerby.errors import DataError
from passerby.vision.picture import open_picture
from passerby_models.adaptation.labelling import label
from passerby_models.adaptation.perspective import without_tiny_boxes
from passerby_models.adaptation.picking import LEAST_FRAMES
from passerby_models.adaptation.sampling import Sample
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.readers.coco import MODEL_LABELLED
from passerby_models.data.teaching import Detect
from passerby_models.evaluation.miss_rate import evaluate

Splits = dict[str, list[LabelledPicture]]

CONTACT_SHEET = "contact-sheet.jpg"
_CATEGORIES = [{"id": 1, "name": "person"}, {"id": 2, "name": "ignore"}]
_COLOURS = ("#00e060", "#ffa000")
_CELL_WIDTH, _COLUMNS = 480, 6


def label_frames(picked: Iterable[tuple[str, Sample]], detect: Detect, most: int, seconds: float) -> Splits:
    """Label up to `most` samples with the teacher's `detect`, for about as long as `seconds` allows."""
    names, labelled = [], []
    bar = tqdm(picked, desc="Labelling", unit="frame", leave=False, disable=None)
    for number, (split, sample) in enumerate(bar, 1):
        pixels, *neighbours = (open_picture(file).pixels() for file in (sample.file, *sample.neighbours))
        xyxy, ignore = label(detect, pixels, neighbours)
        if number == 1:  # On a GPU, the first frame may have waited minutes for the teacher's engines.
            started = time.monotonic()
        size_wh = (pixels.shape[1], pixels.shape[0])
        names.append(split)
        labelled.append(LabelledPicture(number, sample.file, xyxy, ignore, np.ones(len(xyxy)), stated_wh=size_wh))
        if number >= most or (number >= LEAST_FRAMES and time.monotonic() - started > seconds):
            break
    splits: Splits = {"train": [], "val": []}
    for split, picture in zip(names, without_tiny_boxes(labelled), strict=True):
        splits[split].append(picture)
    for split, purpose in (("train", "frames to train on"), ("val", "held-out frames")):
        pictures = splits[split]
        pictures.sort(key=lambda picture: picture.path)
        try:
            evaluate(pictures, [[]] * len(pictures))
        except DataError:
            raise DataError(
                f"the teacher is sure of nobody in the {len(pictures)} {purpose}; "
                "adapt on a stretch in which people pass from start to end"
            ) from None
    return splits


def write_dataset(folder: Path, splits: Splits, teacher: str) -> None:
    """Write images/SPLIT/, annotations/instances_SPLIT.json and the contact sheet."""
    (folder / "annotations").mkdir(parents=True)
    for split, pictures in splits.items():
        (folder / "images" / split).mkdir(parents=True)
        for picture in pictures:
            shutil.copy(picture.path, folder / "images" / split)
        document = {"info": {"description": f"{MODEL_LABELLED} by {teacher}"}, **_coco(pictures)}
        (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(document), encoding="utf-8")
    _contact_sheet(splits).save(folder / CONTACT_SHEET, quality=85)


def _coco(pictures: Sequence[LabelledPicture]) -> dict[str, list[dict]]:
    images: list[dict] = []
    annotations: list[dict] = []
    for picture in pictures:
        width, height = picture.stated_wh or (0, 0)
        images.append({"id": picture.id, "file_name": picture.path.name, "width": width, "height": height})
        for (left, top, right, bottom), ignore in zip(picture.xyxy.tolist(), picture.ignore.tolist(), strict=True):
            box = [round(value, 2) for value in (left, top, right - left, bottom - top)]
            ids = {"id": len(annotations) + 1, "image_id": picture.id, "category_id": _CATEGORIES[ignore]["id"]}
            annotations.append({**ids, "bbox": box, "area": round(box[2] * box[3]), "iscrowd": 0, "segmentation": []})
    return {"categories": _CATEGORIES, "images": images, "annotations": annotations}


def _contact_sheet(splits: Splits) -> Image.Image:
    """Every frame, small and named, with people in green and ignored regions in orange."""
    named = [(f"{split}/{picture.path.name}", picture) for split, pictures in splits.items() for picture in pictures]
    first_width, first_height = named[0][1].stated_wh or (1, 1)
    cell_height = max(16, min(round(_CELL_WIDTH * first_height / first_width), 360))
    sheet = Image.new("RGB", (_COLUMNS * _CELL_WIDTH, -(-len(named) // _COLUMNS) * cell_height))
    for index, (name, picture) in enumerate(named):
        with Image.open(picture.path) as image:
            cell = ImageOps.contain(image, (_CELL_WIDTH, cell_height))
            scale = cell.width / image.width
        pen = ImageDraw.Draw(cell)
        for box, ignore in zip((picture.xyxy * scale).tolist(), picture.ignore.tolist(), strict=True):
            pen.rectangle(box, outline=_COLOURS[ignore], width=2)
        pen.text((4, 2), name, "white", font_size=14, stroke_width=2, stroke_fill="black")
        sheet.paste(cell, (index % _COLUMNS * _CELL_WIDTH, index // _COLUMNS * cell_height))
    return sheet
