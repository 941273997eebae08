"""Signing in to an SFTP server whose host key is known, and paramiko's errors in our words."""

from __future__ import annotations

import logging
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from etl.errors import Error, missing_extra
from etl.storage import transfer

try:
    import paramiko
    from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
except ImportError:
    raise missing_extra("sftp", "reading or writing SFTP") from None

TIMEOUT_SECONDS = 60
_KEEPALIVE_SECONDS = 30
_LOST = (EOFError, TimeoutError, ConnectionError, paramiko.SSHException, paramiko.SFTPError)

# Without a handler, Python would print paramiko's tracebacks beside our own message.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _UnknownHost(Exception):
    """Its arguments are the host as known_hosts would name it, and the fingerprint of its key."""


class _RefuseUnknownHosts(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        raise _UnknownHost(hostname, key.fingerprint)


class Session:
    """One connection, which threads take in turn. It is made when first needed, and again once it is lost."""

    def __init__(self, user: str, host: str, port: str) -> None:
        self._address = user, host, port
        self._lock = threading.RLock()
        self._sftp: Any = None

    @contextmanager
    def using(self, kind: type[Error], place: str) -> Iterator[Any]:
        """paramiko's SFTP client. What it raises becomes an error of this `kind`."""
        with self._lock:
            if self._sftp is None or self._sftp.get_channel().closed:
                self._connect(kind, place)
            channel = self._sftp.get_channel()
            try:
                yield self._sftp
            except UnicodeError:
                raise kind("a file's name is not UTF-8", place=place, cure="Rename it.") from None
            except (OSError, *_LOST) as error:
                if isinstance(error, _LOST) or channel.closed:
                    self._hang_up()
                    raise transfer.unreachable(kind, place) from None
                cure = "Check the path, its permissions and the room on the server."
                raise kind(
                    f"the server answered: {error.strerror or error}", place=place, cure=cure
                ) from None

    def _connect(self, kind: type[Error], place: str, shown_key: Any = None) -> None:
        client = paramiko.SSHClient()
        self._hang_up = weakref.finalize(self, _close, client, os.getpid())
        try:
            self._sftp = _sign_in(client, *self._address, shown_key)
        except (_UnknownHost, OSError, ValueError, *_LOST) as error:
            self._hang_up()
            if isinstance(error, paramiko.BadHostKeyException) and shown_key is None:
                return self._connect(kind, place, error.key)
            raise _not_signed_in(error, kind, place) from None


def _close(client: Any, pid: int) -> None:
    if os.getpid() == pid:  # A forked child must leave its parent's connection alone.
        client.close()


def _sign_in(client: Any, user: str, host: str, port: str, shown_key: Any) -> Any:
    config_file = Path("~/.ssh/config").expanduser()
    config = paramiko.SSHConfig.from_path(config_file).lookup(host) if config_file.is_file() else {}
    usual_hosts = config.get("userknownhostsfile", "~/.ssh/known_hosts").split()
    own_hosts = os.environ.get("ETL_SFTP_KNOWN_HOSTS")
    files = [own_hosts] if own_hosts else [*usual_hosts, "/etc/ssh/ssh_known_hosts"]
    _load_known_hosts(client, files, shown_key)
    client.set_missing_host_key_policy(_RefuseUnknownHosts)
    key = os.environ.get("ETL_SFTP_KEY")
    keys = [os.path.expanduser(key)] if key else list(filter(os.path.isfile, config.get("identityfile", ())))
    password = os.environ.get("ETL_SFTP_PASSWORD") or None
    client.connect(
        config.get("hostname", host),
        int(port or config.get("port", 22)),
        username=user or config.get("user"),
        password=password,
        passphrase=os.environ.get("ETL_SFTP_PASSPHRASE", ""),
        key_filename=keys,
        # Servers hang up after a few wrong tries, so other keys are not offered beside a chosen login.
        allow_agent=not (key or password),
        look_for_keys=not (keys or password),
        timeout=TIMEOUT_SECONDS,
        channel_timeout=TIMEOUT_SECONDS,
    )
    transport = client.get_transport()
    transport.set_keepalive(_KEEPALIVE_SECONDS)
    transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Small requests must not wait.
    sftp = client.open_sftp()
    sftp.get_channel().settimeout(TIMEOUT_SECONDS)
    return sftp


def _load_known_hosts(client: Any, files: list[str], shown_key: Any) -> None:
    """paramiko's own loader fails on the lines that start with `@cert-authority` or `@revoked`.

    It keeps one key of each type for a host: the last, or the first of hashed names. So the lines of the key
    that the server has shown are put in both places.
    """
    paths = [Path(file).expanduser() for file in files]
    texts = [path.read_text(errors="replace") for path in paths if path.exists()]
    lines = [line.split() for text in texts for line in text.splitlines()]
    revoked = {fields[3] for fields in lines if len(fields) > 3 and fields[0] == "@revoked"}
    if shown_key:
        own = [fields for fields in lines if shown_key.get_base64() in fields]
        lines = [*own, *lines, *own]
    for fields in lines:
        if len(fields) < 3 or fields[0].startswith(("#", "@")) or fields[2] in revoked:
            continue
        with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
            entry = HostKeyEntry.from_line(" ".join(fields))
            for name in entry.hostnames if entry else ():
                client.get_host_keys().add(name, entry.key.get_name(), entry.key)


def _not_signed_in(error: Exception, kind: type[Error], place: str) -> Error:
    if isinstance(error, _UnknownHost):
        problem = f"the host key of {error.args[0]} is not known ({error.args[1]})"
        cure = "Check that fingerprint with the server's owner, then add the key to ~/.ssh/known_hosts."
    elif isinstance(error, paramiko.BadHostKeyException):
        problem = f"the host key has changed (it is now {error.key.fingerprint})"
        cure = "This may be another server. If its owner confirms the new key, replace it in known_hosts."
    elif isinstance(error, paramiko.ConfigParseError):
        problem = f"paramiko cannot read ~/.ssh/config: {error}"
        cure = "Rewrite that line, or run with another HOME."
    elif isinstance(error, OSError) and error.filename:
        problem = f"{error.filename} cannot be read: {error.strerror}"
        cure = "Check ETL_SFTP_KEY, ETL_SFTP_KNOWN_HOSTS and ~/.ssh/config."
    elif isinstance(error, OSError | EOFError) or any(word in str(error) for word in ("banner", "session")):
        return transfer.unreachable(kind, place)
    else:
        problem = f"the login failed ({type(error).__name__})"
        cure = "Check the user, and set ETL_SFTP_KEY (with ETL_SFTP_PASSPHRASE) or ETL_SFTP_PASSWORD."
    return kind(problem, place=place, cure=cure)
