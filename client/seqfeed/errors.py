"""The errors that users catch, and how they cross the wire."""

import re

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# The query of a signed URL is as good as a password.
_QUERY = re.compile(r"""(https?://[^\s?]*\?)[^\s'"]*[^\s'"):;,.]""")
_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/@]*@")


def printable(text: str) -> str:
    """Escape all that a terminal would obey instead of show. Line feeds stay."""
    text = text.encode("utf-8", "backslashreplace").decode()
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def readable(message: str) -> str:
    """Return a message as it may be shown and logged: printable, and without URLs' secrets."""
    return printable(_PASSWORD.sub(r"\1...@", _QUERY.sub(r"\1...", message)))


class Error(Exception):
    """The base of every error that seqfeed raises."""

    def __init__(self, message: str) -> None:
        # Messages quote file names and records, and end up in terminals.
        super().__init__(readable(message))


class JobError(Error):
    """The job file, or a reader's option, asks for something that cannot be done."""


class DataError(Error):
    """A file or a record cannot be used. The message names both."""


class StateError(Error):
    """A saved state does not fit this stream."""


class AuthError(Error):
    """The service and its peer do not hold the same key."""


class Unavailable(Error):
    """The service made no progress within the timeout."""


def rebuild(kind: str, text: str) -> Error:
    """Return the error that a peer reported by its class name and message."""
    kinds = {known.__name__: known for known in Error.__subclasses__()}
    return kinds.get(kind, Error)(text)
