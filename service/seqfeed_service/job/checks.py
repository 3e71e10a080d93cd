"""The rules that concern several keys. Each refuses an option that could not be honoured."""

from collections.abc import Collection, Iterable, Iterator

import pydantic

from seqfeed.errors import JobError
from seqfeed_service.job.batch_seconds import with_seconds_as_tokens
from seqfeed_service.job.built_ins import TRANSFORMS, built_in_transform, lazy_type
from seqfeed_service.job.chat import LOSS_MASK, PLAIN
from seqfeed_service.job.phases import check_phases, jobs_by_phase
from seqfeed_service.job.schema import (
    CHAT_KEYS,
    KEYS_OF_TYPES,
    Field,
    ForSources,
    Job,
    Table,
    means,
)
from seqfeed_service.job.settings import check_order, order_of
from seqfeed_service.job.source_config import SourceConfig, source_configs, stage_of
from seqfeed_service.util.messages import hint, quoted

_STREAMING_MAX, _SLOTS_MAX = 1000, 16_384


def check_job(job: Job) -> Job:
    """Return the job as it was checked, which is with its limit in seconds as one in tokens."""
    job = with_seconds_as_tokens(job)
    for config in source_configs(job):
        _check_source(config)
        for name, field in config.fields.items():
            _check_field(config, name, field)
    check_order(job, order_of(job))
    _check_streaming(job)
    _check_mix(job)
    _check_batch(job)
    _check_functions(job)
    _check_regrouping(job)
    check_phases(job)
    for number, in_phase in enumerate(jobs_by_phase(job)):
        try:
            _check_batch(in_phase)
            _check_regrouping(in_phase)
        except JobError as refusal:
            raise JobError(f"in phase[{number}], {refusal}") from None
    if job.fields:
        check_field_names(job, job.fields, sequences=job.fields)
    return job


def check_field_names(job: Job, fields: Collection[str], sequences: Collection[str]) -> None:
    """Refuse a key that names no field, or that needs a sequence and names another field.

    This is called again once the data has shown which fields there are, and which are sequences.
    """
    for key, name, needs_sequence in _field_uses(job):
        if name not in fields:
            raise JobError(f"{key} names {name!r}, which is no field; {hint(name, fields)}")
        if needs_sequence and name not in sequences:
            advice = "give it a tokenizer or a type"
            raise JobError(f"{key} names {name!r}, which has no length: {advice}")


def check_args(job: Job, number: int, table: type[Table]) -> None:
    """Hold the args of a built-in transform against the table of those that it takes."""
    try:
        table.model_validate(job.transform[number].args)
    except pydantic.ValidationError as refusal:
        first = refusal.errors()[0]
        key, why = str(first["loc"][0]), first["msg"].lower()
        if first["type"] == "extra_forbidden":
            why = f"there is no such key; {hint(key, table.model_fields)}"
        raise JobError(f"transform[{number}].args.{key}: {why}") from None


def _field_uses(job: Job) -> Iterator[tuple[str, str, bool]]:
    """Yield each key that names a field, that name, and whether the field must be a sequence."""

    def keys(table: object) -> Iterable[str]:
        return table if isinstance(table, dict) else ()

    lengths: dict[str, Iterable[str]] = {
        "sort_by": job.sort_by or (),
        "batch.max_tokens": keys(job.batch.max_tokens),
        "batch.max_unpadded_tokens": keys(job.batch.max_unpadded_tokens),
        "batch.shapes": keys(job.batch.shapes),
        "mix.by": () if job.mix.by == "examples" else [job.mix.by],
        "concat.max_length": keys(job.concat and job.concat.max_length),
        "chunk.field": [job.chunk.field] if job.chunk else (),
        "pack.field": [job.pack.field] if job.pack else (),
    }
    others: dict[str, Iterable[str]] = {
        "concat.same": [job.concat.same] if job.concat and job.concat.same else (),
        "concat.fields": job.concat.fields if job.concat else (),
        "chunk.copy": job.chunk.whole if job.chunk else (),
    }
    for name, field in job.fields.items():
        lengths[f"fields.{name}.follows"] = [field.follows, name] if field.follows else ()
    for number, phase in enumerate(job.phase):
        lengths[f"phase[{number}].batch.max_tokens"] = keys(phase.batch and phase.batch.max_tokens)
    for name, source in job.sources.items():
        others[f"sources.{name}.fields"] = source.fields
    yield from ((key, name, True) for key, used in lengths.items() for name in used)
    yield from ((key, name, False) for key, used in others.items() for name in used)


def _refuse(where: str, table: Table, keys: Iterable[str], reason: str) -> None:
    if given := table.given(*keys):
        raise JobError(f"{where}{given[0]} {reason}")


def _check_field(config: SourceConfig, name: str, field: Field) -> None:
    where = f"fields.{name}."
    if field.tokenizer:
        _refuse(where, field, ["type", "follows"], "does not go with a tokenizer")
    else:
        of_tokens = ["online"] * field.online + ["sampling", "dropout"]
        _refuse(where, field, of_tokens, "needs a tokenizer")
        _refuse(where, field, ["vocabulary"], "needs a SentencePiece model as the tokenizer")
    _check_chat(where, name, field)
    if (field.sampling or field.dropout) and not field.online:
        key = "sampling" if field.sampling else "dropout"
        raise JobError(f"{where}{key} draws anew at each visit, so it needs online = true")
    if field.sampling and field.dropout:
        raise JobError(f"{where}sampling is for a unigram model, and dropout for BPE; keep one")
    if not field.sampling:
        _refuse(where, field, ["sampling_nbest"], "needs sampling, the strength")
    if field.pad is False:
        raise JobError(f"{where}pad cannot be false: rows of unequal length need padding")
    if field.max_length is None:
        _refuse(where, field, ["too_long"], "needs max_length")
    elif field.min_length > field.max_length:
        raise JobError(f"{where}min_length is above max_length, so nothing would be left")
    if field.follows is None:
        _refuse(where, field, ["stride", "max_mismatch"], "needs follows")
    elif field.follows in config.fields and config.fields[field.follows].follows:
        raise JobError(f"{where}follows names {field.follows!r}, which itself follows a field")
    elif field.follows in config.fields and config.fields[field.follows].online:
        raise JobError(f"{where}follows names {field.follows!r}, whose tokens change when online")
    if field.too_long == "crop" and (field.follows or field.type == "word_alignment"):
        raise JobError(f'{where}too_long = "crop" belongs on the field that {name!r} refers to')
    if field.type == "word_alignment":
        _refuse(where, field, ["bos", "eos", "prefix", "follows"], "does not go with an alignment")
        _check_alignment(config, name, field)
    else:
        _refuse(where, field, ["unit", "optional"], 'needs type = "word_alignment"')
    for type_name, keys in KEYS_OF_TYPES.items():
        if field.type != type_name:
            _refuse(where, field, keys, f'needs type = "{type_name}"')
    if lazy := lazy_type(field.type):
        _refuse(where, field, ["bos", "eos", "prefix"], f"does not go with {field.type}")
        lazy.check(where, field)


def _check_alignment(config: SourceConfig, name: str, field: Field) -> None:
    where, sides = f"fields.{name}.", {side: config.fields[side] for side in config.linked}
    if len(sides) < 2:
        raise JobError(f"{where}type: a word alignment needs two fields of tokens to link")
    if config.chunk or config.pack:
        raise JobError(f"{where}type: an alignment does not survive chunk or pack")
    if any(side.online for side in sides.values()):
        if field.unit == "tokens":
            raise JobError(
                f"{where}type: an alignment cannot link tokens that are made online; if its pairs "
                'count words, set unit = "words"'
            )
        if not config.links_text:
            raise JobError(f"{name!r} links {quoted(sides)}, so set online = true on both")
    if field.unit == "words" and any(side.chat or side.type for side in sides.values()):
        raise JobError(f"{where}unit: words are counted in plain text, which {quoted(sides)} lack")
    if (concat := config.concat) and not concat.merge:
        if name in concat.fields:
            raise JobError(f"concat.fields.{name}: an alignment follows the fields that it links")
        for side in (n for n, f in sides.items() if field.unit == "words" and not f.tokenizer):
            glue = concat.fields[side].separator if side in concat.fields else None
            if not (isinstance(glue, str) and glue[:1].isspace() and glue[-1].isspace()):
                raise JobError(
                    f"{name!r} counts the words of {side!r}, so concat.fields.{side}.separator "
                    'must start and end with a space, as " " does'
                )


def _check_chat(where: str, name: str, field: Field) -> None:
    if name.endswith(LOSS_MASK):
        raise JobError(f"fields.{name}: a name that ends in {LOSS_MASK} is kept for a chat's mask")
    if not field.chat:
        _refuse(where, field, CHAT_KEYS, "needs chat, the conversation")
        return
    if not field.tokenizer:
        raise JobError(f"{where}chat needs a tokenizer")
    _refuse(where, field, ["column"], "does not go with chat, which names the columns")
    if field.online:
        raise JobError(f"{where}online does not go with chat; change turns in a [[prepare]]")
    if field.template == PLAIN:
        _refuse(where, field, ["tools"], 'needs a template that writes them, and not "plain"')


def _check_source(config: SourceConfig) -> None:
    source, where = config.source, f"sources.{config.name}."
    if source.key is None:
        keys = ["keep_keys", "drop_keys"] + ["unique_keys"] * source.unique_keys + ["join"]
        _refuse(where, source, keys, "needs key, the column that names an example")
        if config.grouped:
            raise JobError(f"concat.groups lists keys, so {where}key is needed")
    if config.grouped:
        reason = "does not go with concat.groups, which lists the keys"
        _refuse(where, source, ["keep_keys", "drop_keys", "unique", "exclude", "where"], reason)
        counted = ["count_special"] * (not source.count_special)
        _refuse(where, source, counted, "= false does not go with concat.groups; leave it out")
    if config.grouped or source.draw == "stored":
        reason = 'does not go with concat.groups or draw = "stored"'
        _refuse(where, source, ["shuffle_span"], reason)
    if source.split and source.split[0] >= source.split[1]:
        raise JobError(f"{where}split is [from, to], and from must be below to")
    if not source.split:
        _refuse(where, source, ["split_by"], "needs split, the share that this job takes")
    if source.fields and not config.job.fields:
        raise JobError(f"{where}fields overrides fields, but the job declares none")
    if config.job.mix.mode == "mix" and len(config.job.sources) > 1:
        reason = 'needs batches of one source: set mix.mode to "polling" or "sequential"'
        _refuse(where, source, ["collate"], reason)
        for name, override in source.fields.items():
            _refuse(f"{where}fields.{name}.", override, ["pad"], reason)


def _check_streaming(job: Job) -> None:
    """Refuse what needs a source's size, or all of its examples at once."""
    for config in source_configs(job):
        source, where = config.source, f"sources.{config.name}."
        if not source.streaming:
            _refuse(where, source, ["interleave"], "needs streaming = true")
            continue
        _refuse(where, source, ["shuffle_span"], "is for prepared sources; set interleave instead")
        whole = ["unique_keys"] * source.unique_keys + ["unique"]
        _refuse(where, source, whole, "needs the whole source, so it cannot go with streaming")
        if source.split and not source.split_columns:
            raise JobError(
                f"{where}split by position needs the whole source; with streaming, set split_by to "
                "columns that name an example"
            )
        if config.grouped:
            raise JobError(f"concat.groups needs the whole source, but {where}streaming is true")
        if source.draw == "stored":
            _refuse(where, source, ["interleave"], 'shuffles, so it cannot go with draw = "stored"')
    if not job.streaming:
        return
    slots = sum(job.sources[name].interleave for name in job.streaming)
    if len(job.streaming) > _STREAMING_MAX or slots > _SLOTS_MAX:
        raise JobError(
            f"a state records every shard that is open, so {_STREAMING_MAX:,} sources may stream, "
            f"with an interleave of {_SLOTS_MAX:,} in all; merge some, or lower interleave"
        )
    streams = f"source {job.streaming[0]!r} is streaming"
    keys = [f"sources.{name}.repeat" for name, each in job.sources.items() if each.given("repeat")]
    keys += [f"mix.{key}" for key in job.mix.given("sizes", "temperature")]
    keys += ["mix.schedule's temperature" for entry in job.mix.schedule if entry.temperature]
    keys += [f"phase[{n}].temperature" for n, phase in enumerate(job.phase) if phase.temperature]
    keys += ["partition_epoch"] * (job.partition_epoch > 1)
    keys += [f'mix.mode = "{job.mix.mode}"'] * (job.mix.mode != "mix")
    if keys:
        raise JobError(
            f"{keys[0]} needs every source's size, but {streams}; use weight and epoch_size"
        )
    if len(job.sources) > 1 and job.evaluate:
        raise JobError(f"evaluate takes a streaming source only by itself, and {streams}")
    first = job.phase[0].weights if job.phase and not job.phase[0].ramp else None
    bare = [name for name, source in job.sources.items() if source.weight is None]
    bare = [name for name in bare if not any(means(name, pattern) for pattern in first or ())]
    if len(job.sources) > 1 and bare:
        raise JobError(f"{streams}, so every source needs a weight; set one on {quoted(bare)}")


def _check_mix(job: Job) -> None:
    mix, sources = job.mix, job.sources
    weighted = [name for name, source in sources.items() if source.weight is not None]
    repeated = [name for name, source in sources.items() if source.repeat is not None]
    ways = [f"sources.{name}.weight" for name in weighted[:1]]
    ways += [f"sources.{name}.repeat" for name in repeated[:1]]
    ways += [f"mix.{key}" for key in mix.given("sizes", "temperature")]
    if len(ways) > 1:
        raise JobError(f"{ways[0]} and {ways[1]} both set the shares; keep one")
    if weighted and (bare := [name for name in sources if name not in weighted]):
        raise JobError(f"weights are relative, so every source needs one; set it on {quoted(bare)}")
    if weighted and not any(source.weight for source in sources.values()):
        raise JobError("every source has weight 0; at least one must be above 0")
    if mix.by != "examples" and not (weighted or mix.temperature or mix.schedule or job.phase):
        raise JobError("mix.by says what weights are shares of, but there are no weights")
    if job.epoch_size:
        _refuse("", job, ["partition_epoch"], "cuts the default epoch; leave out epoch_size")
    if job.evaluate:
        ways += job.given("epoch_size", "partition_epoch")
        ways += ["mix.schedule"] * bool(mix.schedule) + ["batch.drop_last"] * job.batch.drop_last
        if ways:
            raise JobError(f"evaluate gives every example once, so {ways[0]} cannot be honoured")
    _check_schedule(job, has_weights=bool(weighted))


def _check_schedule(job: Job, *, has_weights: bool) -> None:
    after = 0
    for number, entry in enumerate(job.mix.schedule):
        where = f"mix.schedule[{number}]"
        if entry.after <= after:
            raise JobError(f"{where}.after must be above the one before it, {after}")
        if (entry.weights is None) == (entry.temperature is None):
            raise JobError(f"{where} needs either weights or temperature")
        if entry.weights is not None:
            _check_patterns(job, f"{where}.weights", entry.weights)
            bare = [name for name in job.sources if not any(means(name, p) for p in entry.weights)]
            if bare and not has_weights:
                raise JobError(f"{where}.weights leaves out {quoted(bare)}, which has no weight")
        after, has_weights = entry.after, entry.weights is not None


def _check_batch(job: Job) -> None:
    batch = job.batch
    if not (batch.max_tokens or batch.max_rows or batch.max_unpadded_tokens or batch.fit):
        raise JobError(
            "[batch] needs a limit: max_tokens, max_rows, max_unpadded_tokens, fit or max_seconds"
        )
    listed = {"fit": [each[0] for each in batch.fit or ()]}
    if isinstance(batch.shapes, dict):
        listed |= {f"shapes.{name}": lengths for name, lengths in batch.shapes.items()}
    else:
        listed["shapes"] = batch.shapes or []
    for key, lengths in listed.items():
        if lengths != sorted(set(lengths)):
            raise JobError(f"batch.{key} must list its lengths in rising order, each once")
    if batch.drop_last and not batch.rows_only:
        raise JobError("batch.drop_last needs max_rows as the only limit")
    if batch.drop_last and any(config.regroups for config in source_configs(job)):
        raise JobError("batch.drop_last counts examples, so it cannot follow concat, chunk or pack")
    if batch.sort and job.order in ("sorted", "laplace"):
        raise JobError(f"batch.sort puts the longest first, which would undo order {job.order!r}")
    if batch.shuffle and job.mix.mode == "polling":
        raise JobError('batch.shuffle would undo the turns of mix.mode = "polling"')
    if batch.shapes:
        keys = ["max_unpadded_tokens", "pad_multiple", "collate"]
        _refuse("batch.", batch, keys, "does not go with shapes, which fix each batch's size")
        if job.mix.mode == "polling" or any(source.collate for source in job.sources.values()):
            raise JobError("batch.shapes gives a step one shape, which polling or collate cannot")
    if job.on_error == "fail":
        _refuse("", job, ["max_errors"], 'needs on_error = "skip"')
    if job.fields and not any(field.output for field in job.fields.values()):
        raise JobError("every field has output = false, so batches would be empty")


def _check_functions(job: Job) -> None:
    for table, functions in (("prepare", job.prepare), ("transform", job.transform)):
        for number, function in enumerate(functions):
            _check_sources(job, f"{table}[{number}]", function)
            if ":" not in function.call and function.call not in TRANSFORMS:
                raise JobError(
                    f'{table}[{number}].call is {function.call!r}: write "module:function", or '
                    f"for a built-in, {hint(function.call, TRANSFORMS)}"
                )
    for number, function in enumerate(job.prepare):
        if (built_in := built_in_transform(function.call)) and not built_in.may_prepare:
            raise JobError(f"prepare[{number}]: {function.call} is a [[transform]]")
    for number, transform in enumerate(job.transform):
        built_in = built_in_transform(transform.call)
        if transform.batched and (built_in or stage_of(transform) != "example"):
            raise JobError(
                f'transform[{number}].batched is for your own functions at stage "example"'
            )
        if not built_in:
            continue
        if stage_of(transform) != built_in.stage:
            raise JobError(f"transform[{number}]: {transform.call} has the {built_in.stage} stage")
        if built_in.check:
            built_in.check(job, number)


def _check_regrouping(job: Job) -> None:
    for key, table in (("concat", job.concat), ("chunk", job.chunk), ("pack", job.pack)):
        if table:
            _check_sources(job, key, table)
    if concat := job.concat:
        ways = concat.given("groups", "choose", "context")
        if len(ways) > 1:
            raise JobError(f"concat.{ways[0]} and concat.{ways[1]} both choose the parts; keep one")
        if ways:
            keys = ["probability", "max_segments"] + ["max_length", "same"] * (ways != ["context"])
            _refuse("concat.", concat, keys, f"is for a random choice, not with concat.{ways[0]}")
        for config in source_configs(job) if concat.context else ():
            if config.concat and config.source.streaming:
                raise JobError(
                    f"concat.context needs an example's neighbours, but source {config.name!r} is "
                    "streaming; prepare it, or leave it out of concat.sources"
                )
            if config.concat and config.sliced_field:
                raise JobError("concat.context does not go with chunk or pack, which cut rows up")
        if not concat.groups:
            _refuse("concat.", concat, ["delimiter"], "needs concat.groups")
        if concat.merge:
            _refuse("concat.", concat, ["fields"], "is not applied when concat.merge joins parts")
    if chunk := job.chunk:
        if chunk.min_length > chunk.length:
            raise JobError("chunk.min_length is above chunk.length, so nothing would be left")
        _check_strides(job, "chunk", chunk.field, length=chunk.length, hop=chunk.hop or 0)
    if pack := job.pack:
        if pack.overlap >= pack.length:
            raise JobError("pack.overlap must be below pack.length")
        if pack.overlap and not pack.split:
            raise JobError("pack.overlap needs split = true")
        _check_strides(job, "pack", pack.field, length=pack.length, overlap=pack.overlap)
    if job.full_steps:
        _check_full_steps(job)


def _check_full_steps(job: Job) -> None:
    assert job.pack
    needs = {
        "pack.split = true": job.pack.split,
        "batch.max_rows as the only limit, and no shapes": job.batch.rows_only
        and not job.batch.shapes,
        "rows that no pack.max_segments ends early": not job.pack.max_segments,
        "every source to be packed": all(config.pack for config in source_configs(job)),
        'mix.mode = "mix"': job.mix.mode == "mix",
        "a job that does not evaluate, since that would leave out the set's end": not job.evaluate,
    }
    if lacking := [what for what, is_met in needs.items() if not is_met]:
        raise JobError(f"pack.full_steps needs {lacking[0]}")


def _check_strides(job: Job, table: str, leader: str, **sizes: int) -> None:
    if leader in job.fields and (followed := job.fields[leader].follows):
        raise JobError(f"{table}.field follows {followed!r}; name that field, and both are cut")
    for name, field in job.fields.items():
        for key, size in sizes.items():
            if field.follows == leader and size % field.stride:
                raise JobError(f"{table}.{key} must be a multiple of fields.{name}.stride")


def _check_sources(job: Job, where: str, table: ForSources) -> None:
    _check_patterns(job, f"{where}.sources", table.sources or ())


def _check_patterns(job: Job, key: str, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not any(means(source, pattern) for source in job.sources):
            raise JobError(f"{key}: {pattern!r} names no source; {hint(pattern, job.sources)}")
