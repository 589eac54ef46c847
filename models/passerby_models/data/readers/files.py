"""Finding label and picture files, whatever the case of their extensions."""

from collections.abc import Sequence
from pathlib import Path

from passerby.errors import DataError
from passerby_models.data.readers.parsing import some_of


def one_file(path: Path, suffix: str) -> Path:
    """The file that `path` is, or the only one of this kind directly inside it."""
    if path.is_file():
        return path
    found = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() == suffix)
    if len(found) != 1:
        names = some_of(file.name for file in found) or "none"
        raise DataError(f"{path}: expected one {suffix} file and found {names}; name the label file itself")
    return found[0]


def locate(folders: Sequence[Path], *names: str) -> Path:
    """The first of these files to exist. If none does, the first, for `require_pictures` to report."""
    candidates = [folder / name.replace("\\", "/") for name in names for folder in folders]
    for candidate in candidates:
        for suffix in dict.fromkeys([candidate.suffix, candidate.suffix.lower(), candidate.suffix.upper()]):
            if (file := candidate.with_suffix(suffix)).is_file():
                return file
    return candidates[0]


def relative_stem(file: Path, folder: Path) -> str:
    """A file's path below `folder` without its extension: the id of a picture whose format gives none."""
    return file.relative_to(folder).with_suffix("").as_posix()


def twin_folder(folder: Path, old: str, new: str) -> Path:
    """The folder with the last `old` in its path changed to `new`, if there is such a folder."""
    for parent in (folder, *folder.parents):
        if parent.name == old:
            twin = parent.with_name(new) / folder.relative_to(parent)
            return twin if twin.is_dir() else folder
    return folder
