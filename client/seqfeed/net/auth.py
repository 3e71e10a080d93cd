"""The key that a service shares with its workers and trainers, and the file that holds it.

A key is one random secret. Both of CURVE's key pairs derive from it, so each end knows the other's
public key, and there is one file to hand round.
"""

import hashlib
import os
import re
import secrets
import shlex
import stat
from dataclasses import dataclass, field
from typing import Literal, Self

import zmq
from zmq.utils import z85

from seqfeed.errors import AuthError, Error

KeyPath = str | os.PathLike[str]

_VERSION = 1
_SECRET_BYTES = 32
_FILE_BYTES_MAX = 4096
_LINE = re.compile(r"^\s*seqfeed-key-v(?P<version>\d{1,9}):(?P<secret>\S*)\s*$", re.M)
_NOTICE = "# Whoever can read this file can read the service's data and pose as its worker.\n"


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(_SECRET_BYTES))

    def pair(self, side: Literal["service", "peer"]) -> tuple[bytes, bytes]:
        """Return the public and the secret key of one end, in Z85."""
        raw = hashlib.blake2b(side.encode(), digest_size=32, key=self.secret).digest()
        secret = z85.encode(raw)
        return zmq.curve_public(secret), secret


def write_key(key: Key, path: KeyPath) -> None:
    """Write the key to a new file that only this user can read."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(f"{_NOTICE}seqfeed-key-v{_VERSION}:{key.secret.hex()}\n")
    except FileExistsError:
        raise Error(f"{path} exists, and may be a key in use; remove it or name another") from None
    except OSError as fault:
        raise Error(f"cannot write the key file {path}: {fault.strerror}") from None


def read_key(path: KeyPath | None) -> Key | None:
    """Return the key in a key file, or None if `path` is None.

    An empty path is an error, since it is what an unset shell variable gives.
    """
    if path is None:
        return None
    path = os.path.expanduser(path)
    try:
        with open(path, "rb") as file:
            status, text = os.fstat(file.fileno()), file.read(_FILE_BYTES_MAX)
    except OSError as fault:
        raise AuthError(
            f"cannot read the key file {path!r}: {fault.strerror}; "
            "copy the service's here, or make one with `seqfeed keygen FILE`"
        ) from None
    key = _parse(text.decode("utf-8-sig", "replace"), path)
    # systemd and Kubernetes hand over a secret as root's file that the user's group may read.
    shared = 0o077 if status.st_uid == os.geteuid() else 0o027
    if stat.S_ISREG(status.st_mode) and status.st_mode & shared:
        raise AuthError(
            f"other users have access to the key file {path} (mode {status.st_mode & 0o777:o}); "
            f"run `chmod 600 {shlex.quote(path)}`"
        )
    return key


def _parse(text: str, path: str) -> Key:
    lines = _LINE.findall(text)
    if len(lines) != 1:
        raise AuthError(f"{path} is not a key file; make one with `seqfeed keygen FILE`")
    version, secret = lines[0]
    if int(version) != _VERSION:
        raise AuthError(
            f"the key file {path} has version {version}, and this seqfeed reads version "
            f"{_VERSION}; install the seqfeed that made it"
        )
    if not re.fullmatch(f"[0-9a-fA-F]{{{2 * _SECRET_BYTES}}}", secret):
        raise AuthError(f"the key in {path} is damaged; copy the file again")
    return Key(bytes.fromhex(secret))
