"""Where a YOLO data set keeps its class names, pictures and label files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from passerby.errors import DataError
from passerby.files import files_under
from passerby.vision.picture import PICTURE_SUFFIXES
from passerby_models.data.readers.files import locate, relative_stem, twin_folder
from passerby_models.data.readers.parsing import located, read_lines, read_text, some_of

_YAML = (".yaml", ".yml")
_CLASS_FILES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "classes.txt", "obj.names")
_SPLITS = ("train", "val", "test")
_NOT_LABELS = {"classes", "readme", "license", "valid", *_SPLITS}


@dataclass(frozen=True)
class Layout:
    files: list[tuple[str, Path, Path | None]]
    """Each picture's id, its file, and its label file if it has one."""
    names: dict[int, str]
    names_file: Path
    has_keypoints: bool


def layout(path: Path, images: Path | None, split: str) -> Layout:
    root = (path if path.is_dir() else path.parent).resolve()
    names_file = _names_file(path, root)
    settings = _settings(names_file)
    with located(names_file):
        listed = settings.get("names") or {}
        if not isinstance(listed, dict | list):
            raise ValueError("'names' is a list of class names, or a table from class number to name")
        numbered = listed.items() if isinstance(listed, dict) else enumerate(listed)
        names = {int(index): str(name) for index, name in numbered}
        # The splits of a data.yaml further up do not apply: the path has already chosen one.
        sources = _sources(settings if names_file.parent == root and not images else {}, root, split)
    files = [file for source in sources for file in _files(source, images)]
    return Layout(files, names, names_file, "kpt_shape" in settings)


def _names_file(path: Path, root: Path) -> Path:
    """The file that names the classes, or `root` if there is none."""
    if path.suffix.lower() in (*_YAML, ".names") or path.name.lower() == "classes.txt":
        return root / path.name
    if not path.is_dir():
        raise DataError(f"{path}: name a YOLO data set by its folder or its data.yaml")
    near = [root, root / "labels", twin_folder(root, "images", "labels"), *root.parents[:2]]
    return next((file for folder in near if (file := locate([folder], *_CLASS_FILES)).is_file()), root)


def _settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    if path.suffix.lower() not in _YAML:
        return {"names": [name for _, name in read_lines(path)]}
    try:
        settings = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise DataError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise DataError(f"{path}: expected 'names' and the folders of 'train' and 'val'")
    return settings


def _sources(settings: dict[str, Any], root: Path, split: str) -> list[Path]:
    """The folders or picture lists of the split, or of the only one that there is."""
    parts = {name: settings[name] for name in _SPLITS if settings.get(name)} or {
        name.replace("valid", "val"): folder
        for name in (*_SPLITS, "valid")
        for folder in (f"labels/{name}", f"{name}/labels")
        if (root / folder).is_dir()
    }
    if not parts:
        return [root / "labels" if (root / "labels").is_dir() else root]
    if len(parts) > 1 and split not in parts:
        raise ValueError(f"has no {split!r} part, only {some_of(parts)}")
    entries = parts.get(split) or next(iter(parts.values()))
    sources = []
    for entry in entries if isinstance(entries, list) else [entries]:
        # `path` is often another machine's, and Roboflow writes ../train for a folder beside the file.
        entry = entry.replace("\\", "/")
        places = [root / (settings.get("path") or "") / entry, root / entry.removeprefix("../"), root / entry]
        sources.append(next((place.resolve() for place in places if place.exists()), places[0]))
        if not sources[-1].exists():
            raise ValueError(f"{sources[-1]} does not exist")
    return sources


def _files(source: Path, images: Path | None) -> list[tuple[str, Path, Path | None]]:
    """`source` is a folder of pictures or of labels, or a text file that lists pictures."""
    if source.is_file():
        pictures = [locate([source.parent], line) for _, line in read_lines(source)]
        files = [
            locate([twin_folder(file.parent, "images", "labels"), file.parent], f"{file.stem}.txt") for file in pictures
        ]
        return [(p.stem, p, file if file.is_file() else None) for p, file in zip(pictures, files, strict=True)]
    label_folder = twin_folder(source, "images", "labels")
    picture_folder = images or twin_folder(source, "labels", "images")
    labels = {relative_stem(file, label_folder): file for file in files_under(label_folder, {".txt"})}
    found = [(relative_stem(file, picture_folder), file) for file in files_under(picture_folder, PICTURE_SUFFIXES)]
    unclaimed = [labels[id] for id in sorted(labels.keys() - dict(found).keys())]
    if orphans := [file for file in unclaimed if file.name.lower().partition(".")[0] not in _NOT_LABELS]:
        raise DataError(
            f"{len(orphans)} label file(s) have no picture in {picture_folder}: {some_of(orphans)}. "
            "If the pictures are in another folder, name it with --images"
        )
    return [(id, file, labels.get(id)) for id, file in found]
