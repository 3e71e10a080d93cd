"""A job with its files found: what the coordinator sends to workers."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from seqfeed.errors import JobError
from seqfeed_service.job.files import File, look_up
from seqfeed_service.job.globs import expand
from seqfeed_service.job.load import load_job
from seqfeed_service.job.schema import Job, is_tokenizer_file
from seqfeed_service.job.scope import scopes
from seqfeed_service.job.shards import Shard, find_shards


@dataclass(frozen=True)
class Resolved:
    name: str  # The stream's: the job file's stem.
    job: Job
    folders: list[str]  # Where the job's own modules may lie.
    shards: dict[str, list[Shard]]
    joins: dict[str, list[list[Shard]]]
    side_files: dict[str, File]  # Tokenizers, and lists of keys.
    dependencies: list[list[File]]  # For each `[[prepare]]`, what its `depends_on` names.
    run: str  # Differs at each start. What is known of a file with a weak stamp holds for one run.

    def pack(self) -> bytes:
        parts = [
            self.name,
            self.job.plain(),
            self.folders,
            self.shards,
            self.joins,
            self.side_files,
            self.dependencies,
            self.run,
        ]
        try:
            packed: bytes = msgpack.packb(parts)
        except (TypeError, OverflowError, ValueError) as fault:
            raise JobError(
                f"{self.name}: write args and file names as plain text: {fault}"
            ) from None
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "Resolved":
        def restore(shards: list[Any]) -> list[Shard]:
            return [Shard(kind, [File(*file) for file in files]) for kind, files in shards]

        name, job, folders, shards, joins, side_files, dependencies, run = msgpack.unpackb(packed)
        return Resolved(
            name,
            Job.model_validate(job),
            folders,
            {source: restore(each) for source, each in shards.items()},
            {source: [restore(each) for each in tables] for source, tables in joins.items()},
            {path: File(*file) for path, file in side_files.items()},
            [[File(*file) for file in files] for files in dependencies],
            run,
        )


def resolve(path: str | os.PathLike[str]) -> Resolved:
    """Read and check a job file, and find every file that it names. Reads no data."""
    job, folders = load_job(Path(path))
    resolved = Resolved(Path(path).stem, job, folders, {}, {}, {}, [], uuid.uuid4().hex)
    for number, function in enumerate(job.prepare):
        with _blaming(path, f"prepare[{number}].depends_on"):
            resolved.dependencies.append([f for p in function.depends_on or () for f in expand(p)])
    for scope in scopes(job):
        where, source = f"sources.{scope.name}", scope.source
        with _blaming(path, where):
            resolved.shards[scope.name] = find_shards(source)
        with _blaming(path, f"{where}.join"):
            resolved.joins[scope.name] = [find_shards(join) for join in source.join]
        side_files = {f"fields.{name}.tokenizer": f.tokenizer for name, f in scope.fields.items()}
        side_files[f"{where}.keep_keys"] = source.keep_keys
        side_files["concat.groups"] = scope.concat.groups if scope.concat else None
        for key, file in side_files.items():
            if file and is_tokenizer_file(file):
                with _blaming(path, key):
                    resolved.side_files[file] = resolved.side_files.get(file) or look_up(file)
    return resolved


@contextmanager
def _blaming(path: str | os.PathLike[str], key: str) -> Iterator[None]:
    try:
        yield
    except JobError as refusal:
        raise JobError(f"{path}: {key}: {refusal}") from None
