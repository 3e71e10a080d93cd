"""A job with its files found: what the coordinator sends to workers."""

import socket
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import msgpack

from seqfeed.errors import JobError
from seqfeed_service.files.globs import expand
from seqfeed_service.files.listing import File, look_up
from seqfeed_service.job.explain import blaming
from seqfeed_service.job.file_args import file_args_of, find
from seqfeed_service.job.load import FileOrDict, load_job
from seqfeed_service.job.overrides import Overrides
from seqfeed_service.job.schema import Job
from seqfeed_service.job.shards import Shard, find_shards, format_by_name
from seqfeed_service.job.source_config import source_configs


@dataclass(frozen=True)
class ResolvedJob:
    name: str  # The stream's name, which is the job file's stem, or "job" for a dict.
    job: Job
    folders: list[str]  # Where the job's own modules may lie.
    shards: dict[str, list[Shard]]
    joins: dict[str, list[list[Shard]]]
    side_files: dict[str, File]  # These are all sources' `SourceConfig.side_files`.
    dependencies: list[list[File]]  # For each `[[prepare]]`, what its `depends_on` names.
    exclusions: dict[str, dict[str, list[File]]]  # For each source and column, its `exclude`.
    run: str  # It differs at each start. What is known of a weakly stamped file holds for one run.
    host: str  # The stamps of local files were taken on this machine, and may differ on others.
    # For each `[[transform]]`, the files of its `file_args`. In `job`, a fingerprint of those files
    # stands in for each such arg, so that what depends on the job depends on them and on no path.
    arg_files: list[dict[str, list[File]]] = field(default_factory=list)

    def has_documents(self, source: str) -> bool:
        """Return False if the source's examples are runs of ids that end anywhere."""
        is_flat = any(shard.format == "tokens" for shard in self.shards[source])
        return not is_flat or self.job.sources[source].document_end is not None

    def pack(self) -> bytes:
        files = [self.shards, self.joins, self.side_files, self.dependencies, self.exclusions]
        values = [
            self.name,
            self.job.plain(),
            self.folders,
            *files,
            self.run,
            self.host,
            self.arg_files,
        ]
        try:
            packed: bytes = msgpack.packb(values)
        except (TypeError, OverflowError, ValueError) as fault:
            advice = "write args and file names as plain text"
            raise JobError(f"{self.name}: {advice}: {fault}") from None
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "ResolvedJob":
        def restore(shards: list[Any]) -> list[Shard]:
            return [Shard(kind, [File(*file) for file in files]) for kind, files, _ in shards]

        def listed(files: list[Any]) -> list[File]:
            return [File(*file) for file in files]

        name, job, folders, *files, run, host, arg_files = msgpack.unpackb(packed)
        shards, joins, side_files, dependencies, exclusions = files
        return ResolvedJob(
            name,
            Job.model_validate(job),
            folders,
            {source: restore(each) for source, each in shards.items()},
            {source: [restore(each) for each in tables] for source, tables in joins.items()},
            {path: File(*file) for path, file in side_files.items()},
            list(map(listed, dependencies)),
            {source: {c: listed(f) for c, f in own.items()} for source, own in exclusions.items()},
            run,
            host,
            [{key: listed(f) for key, f in own.items()} for own in arg_files],
        )


def resolve(given: FileOrDict | ResolvedJob, overrides: Overrides | None = None) -> ResolvedJob:
    """Read and check a job, and find every file that it names. No data is read."""
    if isinstance(given, ResolvedJob):
        assert not overrides
        return given
    job, name, label, folders = load_job(given, overrides)
    return _with_arg_files(label, replace(find_files(label, job, folders), name=name))


def find_files(label: str, job: Job, folders: list[str]) -> ResolvedJob:
    run, host = uuid.uuid4().hex, socket.gethostname()
    resolved = ResolvedJob(label, job, folders, {}, {}, {}, [], {}, run, host)
    for number, function in enumerate(job.prepare):
        with blaming(label, f"prepare[{number}].depends_on"):
            resolved.dependencies.append([f for p in function.depends_on or () for f in expand(p)])
    for config in source_configs(job):
        where, source = f"sources.{config.name}", config.source
        with blaming(label, where):
            resolved.shards[config.name] = find_shards(source)
        with blaming(label, f"{where}.join"):
            resolved.joins[config.name] = [find_shards(join) for join in source.join]
        with blaming(label, f"{where}.exclude"):
            resolved.exclusions[config.name] = {
                column: _files_of_lines(patterns) for column, patterns in source.exclude.items()
            }
        for key, file in config.side_files.items():
            with blaming(label, key):
                resolved.side_files[file] = resolved.side_files.get(file) or look_up(file)
    return resolved


def _with_arg_files(label: str, resolved: ResolvedJob) -> ResolvedJob:
    """Find the files of the transforms that run. An evaluation needs none of the others'."""
    job, arg_files = resolved.job, []
    running = {number for config in source_configs(job) for number, _ in config.transforms("row")}
    transforms = list(job.transform)
    for number, transform in enumerate(transforms):
        found = {}
        for key in file_args_of(transform.call, transform.args) if number in running else ():
            with blaming(label, f"transform[{number}].args.{key}"):
                found[key] = find(transform.args[key])
        arg_files.append({key: each.files for key, each in found.items()})
        if found:
            args = transform.args | {key: each.fingerprint for key, each in found.items()}
            transforms[number] = transform.model_copy(update={"args": args})
            job = job.model_copy(update={"transform": transforms})
    return replace(resolved, job=job, arg_files=arg_files)


def _files_of_lines(patterns: list[str]) -> list[File]:
    """Find the files of `exclude`. A table's lines would equal no value, and exclude nothing."""
    files = [file for pattern in patterns for file in expand(pattern)]
    for file in files:
        if (kind := format_by_name(file.path)) not in (None, "text"):
            raise JobError(
                f"{file.path} is named as {kind}, but each line must be just one value; write "
                "that column to a .txt file"
            )
    return files
