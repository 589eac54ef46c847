"""Built engines on disk. A file is named by all that it was made from, and begins with the hash of its content."""

import fcntl
import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from passerby.files import write_atomically

log = logging.getLogger(__name__)

_HASH_BYTES = 32


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "passerby" / "engines"


def key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Cache:
    """A folder that cannot be written costs a build at each start, and nothing worse."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> bytes | None:
        """None if the file is absent or damaged."""
        try:
            stored = (self.folder / name).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(stored[_HASH_BYTES:]).digest() != stored[:_HASH_BYTES]:
            log.warning("%s is damaged, and will be made again", self.folder / name)
            return None
        return stored[_HASH_BYTES:]

    def write(self, name: str, data: bytes) -> None:
        """Call it while `locked`."""
        try:
            write_atomically(self.folder / name, hashlib.sha256(data).digest() + data)
        except OSError as error:
            log.warning("Cannot keep %s, so the next start will build it again: %s", self.folder / name, error)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One process builds at a time. The lock ends with the process that holds it."""
        with ExitStack() as held:
            with suppress(OSError):
                self.folder.mkdir(0o700, parents=True, exist_ok=True)  # An engine is code.
                fcntl.flock(held.enter_context((self.folder / "lock").open("a")), fcntl.LOCK_EX)
            yield
