"""What the user names as a camera. Any part of an address may be secret, so only `Source.name` is ever shown."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from passerby.addresses import with_port
from passerby.errors import InvalidOption

_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
_NAMED = re.compile(r"([\w.-]{1,64})=(.+)")
_WEBCAM = re.compile(r"\d+|/dev/(?:video\d+|v4l/.+)")


@dataclass(frozen=True)
class Source:
    name: str
    location: str = field(repr=False)
    live: bool
    format: str | None = None
    """FFmpeg's name for a kind of capture device."""


def parse_sources(texts: Sequence[str]) -> list[Source]:
    """Each text is `SOURCE` or `NAME=SOURCE`. Names that would repeat get a number."""
    sources: dict[str, Source] = {}
    for position, text in enumerate(texts, 1):
        named = None if _is_file(text) else _NAMED.fullmatch(text)
        try:
            source = _parse(named[2] if named else text)
        except InvalidOption as error:
            raise InvalidOption(f"source {position}: {error}") from None
        base = named[1] if named else source.name[-200:]
        name = next(n for n in (base if i == 1 else f"{base}-{i}" for i in count(1)) if n not in sources)
        sources[name] = replace(source, name=name)
    return list(sources.values())


def _parse(text: str) -> Source:
    if _is_file(text):
        return Source(Path(text).name.encode(errors="replace").decode(), text, live=False)
    if _WEBCAM.fullmatch(text):
        return _webcam(text)
    if "://" in text:
        return _address(text)
    raise InvalidOption("no such file or address" if re.search("[:@=]", text) else f"{text}: no such file")


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # Its message would quote the text.
        return False


def _webcam(text: str) -> Source:
    name = f"webcam{text}" if text.isdigit() else Path(text).name
    if sys.platform == "linux":
        return Source(name, f"/dev/video{text}" if text.isdigit() else text, True, "v4l2")
    if sys.platform == "darwin":
        return Source(name, f"{text}:none", True, "avfoundation")
    raise InvalidOption("webcams can be read on Linux and macOS only")


def _address(text: str) -> Source:
    """Named by host alone: some makers put the password in the path or the query."""
    advice = "the address is malformed; in a user name or password, write @ / ? # as %40 %2F %3F %23"
    try:
        parts = urlsplit(text)
        host, port = parts.hostname, parts.port
    except ValueError:
        raise InvalidOption(advice) from None
    if parts.scheme not in _SCHEMES:
        raise InvalidOption(f"an address must start with one of {', '.join(_SCHEMES)}")
    if not host or "@" in parts.path + parts.query + parts.fragment:  # What looks like the host may be a password.
        raise InvalidOption(advice)
    return Source(with_port(host, port) if port else host, parts.scheme + text[text.index(":") :], live=True)
