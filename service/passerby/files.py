"""Finding and writing files."""

import os
import re
from collections.abc import Collection
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, never a part. One writer per path at a time."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def files_under(path: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """A folder's files at any depth, sorted and without hidden ones; or the file that `path` is."""
    if path.is_file():
        return [path]
    found = []
    for folder, folders, names in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted((file for file in found if suffixes is None or file.suffix.lower() in suffixes), key=natural)


def natural(path: Path) -> list[list[int | str]]:
    """A sort key that puts frame9 before frame10."""
    return [[int(run) if i % 2 else run for i, run in enumerate(re.split("([0-9]+)", part))] for part in path.parts]
