"""COCO JSON, with the `ignore`, `vis_ratio` and `im_name` fields that CityPersons adds."""

from pathlib import Path
from typing import Any

from passerby.errors import DataError
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.readers.boxes import Box, corners, labelled
from passerby_models.data.readers.classes import Role, roles, unnamed_roles
from passerby_models.data.readers.parsing import located, number, read_json


def read(path: Path, images: Path | None) -> list[LabelledPicture]:
    document = read_json(path)
    role_of = _roles(document, path)
    folders = [images] if images else [path.parent / "images", path.parent]
    files: dict[Any, Path] = {}
    for index, image in enumerate(document["images"]):
        with located(f"{path}, images[{index}]"):
            name = image.get("im_name") or image["file_name"]
            files[image["id"]] = next((f / name for f in folders if (f / name).is_file()), folders[0] / name)
    boxes: dict[Any, list[Box]] = {id: [] for id in files}
    for index, entry in enumerate(document["annotations"]):
        with located(f"{path}, annotations[{index}]"):
            role = role_of[entry.get("category_id")]
            if role is not Role.BACKGROUND:
                ignore = role is Role.IGNORE or bool(entry.get("ignore") or entry.get("iscrowd"))
                boxes[entry["image_id"]].append(
                    Box(corners(entry["bbox"]), ignore, number(entry.get("vis_ratio", 1)))
                )
    return [labelled(id, file, boxes[id]) for id, file in files.items()]


def _roles(document: Any, path: Path) -> dict[Any, Role]:
    if not isinstance(document, dict):
        raise DataError(f"{path}: COCO labels are an object with 'images' and 'annotations'")
    with located(path):
        used = {entry.get("category_id") for entry in document["annotations"]}
        names = {category["id"]: category["name"] for category in document.get("categories", [])}
    return roles(names, used, path) if names else unnamed_roles(used, path, "Name them in 'categories'")
