"""A tokenizer's files on the Hugging Face hub.

A file is missing only if the hub says so, now or in its cache. A request that fails says nothing
about the file, and is tried again.
"""

import errno
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from seqfeed.errors import JobError, Unavailable
from seqfeed_service.util.retries import with_retries

_REFUSALS = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError)
_ADVICE = "or download the tokenizer's files and give the path of its tokenizer.json"


class Repository:
    """One commit of a repository, so that a push cannot mix the files of two."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._id, _, revision = name.partition("@")
        path = with_retries(partial(self._download, "tokenizer.json", revision or None))
        if path is None:
            raise self._refusal("tokenizer.json", "the repository has no such file")
        self._commit = path.parent.name
        self.tokenizer_json = path.read_bytes()

    def read(self, file: str) -> bytes | None:
        """Return a file's content, or None if the commit has no such file."""
        # A commit never changes, so what the cache knows of it needs no request.
        cached = huggingface_hub.try_to_load_from_cache(self._id, file, revision=self._commit)
        if isinstance(cached, str):
            return Path(cached).read_bytes()
        if cached is not None or self._is_unlisted(file):
            return None
        path = with_retries(partial(self._download, file, self._commit))
        return path.read_bytes() if path else None

    def _is_unlisted(self, file: str) -> bool:
        """Return whether the commit's cached list of files lacks this one.

        Only `hf download` keeps that list, and only in newer releases of the library.
        """
        if not hasattr(huggingface_hub, "get_cached_repo_tree"):
            return False
        try:
            listed = huggingface_hub.get_cached_repo_tree(self._id, revision=self._commit)
        except errors.CachedRepoTreeNotFoundError:
            return False
        return all(entry.path != file for entry in listed)

    def _download(self, file: str, revision: str | None) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(self._id, file, revision=revision))
        except Exception as fault:  # The hub's and its HTTP client's errors share no base.
            # The library reports any failed request as a file that its own cache lacks.
            is_wrapped = isinstance(fault, errors.LocalEntryNotFoundError)
            cause = (fault.__cause__ or fault) if is_wrapped else fault
            status = getattr(getattr(cause, "response", None), "status_code", None)
            why = next((line for line in str(cause).splitlines() if line), type(cause).__name__)
            if isinstance(cause, _REFUSALS) or status in (401, 403):
                raise self._refusal(file, why) from None
            if status == 404:
                return None
            if constants.HF_HUB_OFFLINE:
                raise Unavailable(
                    f"HF_HUB_OFFLINE is set, and the hub's cache knows nothing of {file} for "
                    f"hf:{self._name}; run the job once without it, {_ADVICE}"
                ) from None
            raise OSError(errno.EIO, f"cannot get {file} for hf:{self._name} ({why})") from None

    def _refusal(self, file: str, why: str) -> JobError:
        return JobError(
            f"cannot get {file} for hf:{self._name} ({why}); check the name and HF_TOKEN, {_ADVICE}"
        )
