"""What can go wrong. Each error says where, what, and how to cure it."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{0,5})?"
_HOSTS = rf"{_HOST}(?:,{_HOST})*"
_QUERY = r"(?:\?[\w.-]+=.*)?"  # Any other question mark may belong to a glob.
# The ways to read what follows the scheme, in the order tried. Their groups are what may be shown.
_READINGS = [
    rf"([^:/?]*(?:/.*?)?){_QUERY}",
    rf"(?:([^:/?]*)(?::[^/?]*)?(@))?({_HOSTS}(?:/[^?@]*)?)(?:\?|{_QUERY})",
    rf"([^:/?]*):.*(@{_HOSTS}(?:/[^@]*?)?){_QUERY}",  # People paste passwords unescaped.
]
# On the web, the user's name and a bare query are often tokens too.
_WEB_READINGS = [rf"(?:[^/?#]*@)?({_HOSTS}(?:/[^?#]*)?)(?:[?#].*)?"]
# In running text a URL ends at a space, unless that is in its password. A path may have lost one slash.
# Digits and a space are a port, unless one more word, or a later port or path, makes a URL of what follows.
_SPACED_PASSWORD = r"[^\s:/\[]*:(?:(?!\d+\b)[^\s@]+ [^\n@]*@|\d+ [^\s@]*@|\d+ [^\n@]*@(?=[\w.-]+(?:/|:\d)))"
_URL = rf"\b\w[\w+]{{1,30}}:(?://|/(?=[^\s/]*:))(?:{_SPACED_PASSWORD})?\S*?(?=[.,:;)'\"]*(?!\S))"
_SETTING = r"(?i)((?:\b(?:password|pwd|AccountKey|SharedAccessSignature)|&[\w-]+)=)(?:'[^']*'|[^\s;]+)"


def redact_url(url: str) -> str:
    """The URL without its password and query. What is no URL comes back as it is.

    >>> redact_url("postgresql://ann:secret@db/shop?sslmode=require")
    'postgresql://ann@db/shop'
    """
    scheme = re.match(r"(?i)[\w+]+://?|sqlite:", url)
    if scheme is None:
        return url
    for reading in _WEB_READINGS if scheme[0].lower().startswith("http") else _READINGS:
        if parts := re.fullmatch(reading, url[scheme.end() :], re.DOTALL):
            return scheme[0] + "".join(parts.groups(""))
    return scheme[0] + "..."  # There is no telling which part is the password.


def redact(text: str) -> str:
    """The text without the secrets of its URLs and connection strings. Every message passes through here."""

    def shown(url: re.Match[str]) -> str:
        is_example = "://USER:PASSWORD@HOST" in url[0]
        return url[0] if is_example else redact_url(url[0])

    if ":/" in text:
        text = re.sub(_URL, shown, text)
    return re.sub(_SETTING, r"\1...", text)


class Error(Exception):
    """The run failed."""

    exit_status = 1
    outcome = ""  # what became of OUT, once the run had begun to write

    def __init__(self, problem: str, *, place: str = "", cure: str = "", retryable: bool = False) -> None:
        self.problem = redact(problem)
        self.place = redact(place)
        self.cure = redact(cure)
        self.retryable = retryable  # The same command may succeed later, with nothing corrected.
        super().__init__(self.problem)

    def __str__(self) -> str:
        head = f"{self.place}: {self.problem}" if self.place else self.problem
        return "\n  ".join(filter(None, [head, self.cure, self.outcome]))

    def described(self) -> dict[str, Any]:
        """As --json prints it."""
        kind = type(self).__name__.removesuffix("Error").lower() or "error"
        names = ("place", "problem", "cure", "retryable", "outcome")
        return {"kind": kind} | {name: getattr(self, name) for name in names}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem,), self.__dict__


class UsageError(Error):
    """The options are wrong, or wrong for this input."""

    exit_status = 2


class DataError(Error):
    """The input holds something that cannot be read, or cannot be written exactly."""


class SourceError(Error):
    """The source cannot be opened, or went away."""


class OutputError(Error):
    """OUT cannot be written: it exists, is locked, or its storage failed."""


class TransformError(Error):
    """The user's function or program failed."""


class Reject(Exception):
    """Raise this in a transform to set the row aside as bad; the argument is the reason."""


def unknown_name(what: str, name: str, known: Iterable[str], *, place: str = "") -> UsageError:
    """The error for a mistyped name, with the nearest valid ones."""
    import difflib

    names = list(known)
    by_folded = {each.casefold(): each for each in names}
    near = [by_folded[each] for each in difflib.get_close_matches(name.casefold(), by_folded)]
    listed = ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")
    guess = f"Did you mean {' or '.join(map(repr, near))}? " if near else ""
    choices = f"The choices are: {listed}." if names else ""
    return UsageError(f"there is no {what} {name!r}", place=place, cure=(guess + choices).strip())


def missing_extra(extra: str, purpose: str) -> UsageError:
    """The error for an optional dependency that is not installed."""
    return UsageError(
        f"{purpose} needs the {extra} extra", cure=f"Install it: pip install 'etl-dump[{extra}]'"
    )


def from_user_code(kind: type[Error], what: str, error: BaseException, place: str) -> Error:
    """An exception of the user's own, shown with their frames and none of ours."""
    import traceback

    ours = os.path.dirname(__file__) + os.sep
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    lines = "".join(report.format()).rstrip().splitlines()
    summary = f"{type(error).__name__}: {error}".splitlines()[0].removesuffix(": ")
    return kind(f"{what} raised {summary}", place=place, cure="\n  ".join(lines))


@contextmanager
def explained(out: str | None) -> Iterator[None]:
    """Turn the system's errors into ours."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        problem, path = str(error.strerror or error), error.filename and os.fsdecode(error.filename)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cure = "Make room, then run the same command."
            raise OutputError(f"the disk is full ({problem})", place=out or "", cure=cure) from error
        writing = out and (
            not path or ".etl-work" in path or (os.path.realpath(out) + "/").startswith(path + "/")
        )
        if writing:
            raise OutputError(problem, place=out or "") from error
        raise SourceError(problem, place=path or "") from error
