"""COCO JSON, with the `ignore`, `vis_ratio` and `im_name` fields that CityPersons adds."""

from pathlib import Path
from typing import Any

from passerby.errors import DataError
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.readers import citypersons
from passerby_models.data.readers.boxes import Box, corners, labelled
from passerby_models.data.readers.classes import Role, role_of, roles, unnamed_roles
from passerby_models.data.readers.files import locate, one_file
from passerby_models.data.readers.parsing import id_text, located, number, read_json


def read(path: Path, images: Path | None) -> list[LabelledPicture]:
    path = one_file(path, ".json")
    document = _document(path)
    known = _roles(document, path)
    folders = [images] if images else _usual_folders(path)

    pictures: dict[str, tuple[int | str, Path, list[Box]]] = {}
    for index, image in enumerate(document["images"]):
        with located(f"{path}, images[{index}]"):
            if id_text(image["id"]) in pictures:
                raise ValueError(f"two pictures have the id {image['id']!r}")
            if "im_name" in image and "file_name" not in image:
                file = citypersons.picture_file(path, images, image["im_name"])
            else:
                file = locate(folders, image["file_name"])
            pictures[id_text(image["id"])] = image["id"], file, []

    for index, entry in enumerate(document["annotations"]):
        with located(f"{path}, annotations[{index}]"):
            if id_text(entry["image_id"]) not in pictures:
                raise ValueError(f"no picture has the id {entry['image_id']!r}")
            role = role_of(_category(entry), known)
            if role is not Role.BACKGROUND:
                pictures[id_text(entry["image_id"])][2].append(_box(entry, role))
    return [labelled(*picture) for picture in pictures.values()]


def categories(path: Path) -> dict[str, Role]:
    """The role of each category id, as text."""
    path = one_file(path, ".json")
    return _roles(_document(path), path)


def _document(path: Path) -> dict[str, Any]:
    document = read_json(path)
    for key in ("images", "annotations"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise DataError(f"{path}: not COCO labels, which are an object with a list named {key!r}")
    return document


def _roles(document: dict[str, Any], path: Path) -> dict[str, Role]:
    used = {_category(entry) for entry in document["annotations"] if isinstance(entry, dict)}
    with located(f"{path}, categories"):
        names = {id_text(category["id"]): str(category["name"]) for category in document.get("categories") or []}
    return roles(names, used, path) if names else unnamed_roles(used, path, "Name them in 'categories'")


def _category(entry: dict[str, Any]) -> str:
    return id_text(entry.get("category_id", 1))


def _box(entry: dict[str, Any], role: Role) -> Box:
    flagged = any(number(entry.get(flag) or 0) for flag in ("ignore", "iscrowd"))
    visibility = 1.0 if entry.get("vis_ratio") is None else number(entry["vis_ratio"])
    return Box(corners(entry["bbox"]), flagged or role is Role.IGNORE, visibility)


def _usual_folders(path: Path) -> list[Path]:
    """Around the file; and for annotations/instances_val2017.json, in val2017/ or images/ one level up."""
    folders = [path.parent / "images", path.parent]
    if path.absolute().parent.name.lower() == "annotations":
        root, part = path.absolute().parent.parent, path.stem.rpartition("_")[2]
        folders += [root / part, root / "images" / part, root / "images", root]
    return [folder for folder in folders if folder.is_dir()]
