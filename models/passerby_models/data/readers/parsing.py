"""Text, JSON and numbers, with errors that say where the fault is."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from passerby.errors import DataError


@contextmanager
def located(where: object) -> Iterator[None]:
    """Turn the errors that a malformed record causes into a `DataError` that starts with `where`."""
    try:
        yield
    except KeyError as error:
        raise DataError(f"{where}: {error} is missing") from error
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise DataError(f"{where}: {error}") from error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_json(path: Path) -> Any:
    with located(f"{path}: not valid JSON"):
        return json.loads(read_text(path))


def number(value: Any) -> float:
    """A finite number, from a number or its text."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{value!r} is not a number") from None
    if not math.isfinite(result):
        raise ValueError(f"{value!r} is not a finite number")
    return result


def some_of(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
