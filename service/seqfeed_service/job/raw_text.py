"""The job that `seqfeed cat --raw` runs, whose batches also carry the text of tokenized fields.

Each such field gets a field of plain text beside it, which is named after it with the suffix RAW.
That is stored from the same column, or for an online field taken just before it is tokenized. No
fingerprint covers it, so the stream and its states are those of the job itself.
"""

from collections.abc import Sequence

from seqfeed.errors import JobError
from seqfeed_service.job.built_ins import TRANSFORMS, Stage
from seqfeed_service.job.schema import RAW, Field, Job, as_listed
from seqfeed_service.job.source_config import SourceConfig, source_configs


def with_raw_text(job: Job, written: Sequence[str]) -> Job:
    """`written` are the fields that are wanted. If it is empty, all are."""
    written = written or [name for name, field in job.fields.items() if field.output]
    added = {}
    for config in source_configs(job):
        is_aligned = any(name in written for name in config.alignments)
        for name in (each for each in written if config.field(each).tokenizer):
            if cause := _unlike_its_text(config, name, is_aligned and name in config.linked):
                raise JobError(f"--raw cannot write field {name!r}, since {cause}; or use --pieces")
            added[name + RAW] = Field()
    return job.model_copy(update={"fields": job.fields | added}) if added else job


def _unlike_its_text(config: SourceConfig, name: str, is_aligned: bool) -> str | None:
    """Say why a trainer that tokenizes the field's text would not get what the job describes."""
    field, concat = config.field(name), config.concat
    rule = concat.fields.get(name) if concat else None
    added = [*as_listed(field.prefix), *as_listed(rule and rule.separator)]
    stages: tuple[Stage, ...] = ("example", "row")
    own_calls = {
        stage: any(each.call not in TRANSFORMS for _, each in config.transforms(stage))
        for stage in stages
    }
    causes = {
        "it is rendered from a chat": field.chat,
        'too_long = "crop" cuts its tokens; set "drop"': field.too_long == "crop",
        "chunk or pack cuts its tokens": config.sliced_field,
        "a transform gets its tokens, and not its text; set online = true": (
            own_calls["example"] and not field.online
        ),
        "a row transform, merge or collate gets its tokens": (
            own_calls["row"] or config.collate or (concat and concat.merge)
        ),
        "its prefix or separator is given as an id": not all(isinstance(t, str) for t in added),
        "concat repeats its prefix, or its last token": (
            (concat and field.prefix) or (rule and rule.multiple_of > 1)
        ),
        "its alignment counts a random split, a prefix or a separator, which the text need not "
        "give again": is_aligned and (field.sampling or field.dropout or added),
    }
    return next((cause for cause, holds in causes.items() if holds), None)
