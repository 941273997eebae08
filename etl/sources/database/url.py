"""Database URLs. They are split here because drivers quote a URL that they cannot parse, password and all."""

from __future__ import annotations

import re
from dataclasses import field
from urllib.parse import unquote

from etl.errors import UsageError, redact_url
from etl.values.frozen import frozen

_SCHEME = re.compile(r"([a-z]\w*)(?:\+\w+)?:(//)?", re.IGNORECASE)
_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{0,5})?"
_OPTION = r"[\w-]+=[^&]*"
_TAIL = rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<database>[^?@]*))?(?:\?(?P<options>(?:{_OPTION}(?:&|$))*))?"
# People paste passwords unescaped, so the second reading lets one hold any character.
_READINGS = [
    re.compile(rf"(?:(?P<user>[^:/?]*)(?::(?P<password>{password}))?@)?{_TAIL}", re.DOTALL)
    for password in ("[^/?]*", ".*")
]


@frozen
class Url:
    """The decoded parts of a server's URL; an absent part is empty."""

    user: str
    password: str = field(repr=False)
    hosts: tuple[tuple[str, str], ...]  # names and ports
    database: str
    options: dict[str, str] = field(repr=False)


def scheme(source: str) -> str:
    """The URL's scheme in lower case and without SQLAlchemy's `+driver`; empty for a path."""
    match = _SCHEME.match(source)
    if not match:
        return ""
    name = match[1].lower()
    return name if match[2] or name == "sqlite" else ""


def parse(source: str) -> Url:
    head, parts = _split(source)
    if not parts:
        raise UsageError(
            "the database URL is malformed",
            place=redact_url(source),
            cure=f"Write it as {head}USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
            "with %XX for any punctuation inside a part.",
        )
    pairs = (option.partition("=") for option in (parts["options"] or "").split("&") if option)
    return Url(
        user=unquote(parts["user"] or ""),
        password=unquote(parts["password"] or ""),
        hosts=tuple(_host_and_port(host) for host in parts["hosts"].split(",")),
        database=unquote(parts["database"] or ""),
        options={key: unquote(value) for key, _, value in pairs},
    )


def _split(source: str) -> tuple[str, re.Match[str] | None]:
    head, slashes, rest = source.partition("://")
    matches = (reading.fullmatch(rest) for reading in _READINGS)
    return head + slashes, next(filter(None, matches), None)


def _host_and_port(text: str) -> tuple[str, str]:
    host, _, port = text.rpartition(":") if re.search(r":\d*$", text) else (text, "", "")
    return unquote(host.strip("[]")), port
