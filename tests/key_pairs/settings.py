"""A small setting for each key of the job file, and the jobs that pairs of them make.

All is written as TOML, in which a semicolon and a space start a new line. A list of tables, such as
`[[transform]]`, is written as a table of named entries, which come in the order of their names.
"""

import tomllib
from fnmatch import fnmatchcase
from functools import cache, reduce
from typing import NamedTuple

from seqfeed_service.job.key_paths import keys_of, type_at
from seqfeed_service.job.tables.fields import FieldOverride

_COMMON = """
sources.a.files = "a?.jsonl"
batch = { max_rows = 4, per_step = 2, window = 16 }
"""
# Each kind of job has the sequence field `x`, to which the settings apply.
KINDS = {
    "text": 'fields.x = { column = "text", tokenizer = "unigram.model" }',
    "aligned": """
        fields.x = { column = "text", tokenizer = "unigram.model", online = true }
        fields.y = { column = "other", tokenizer = "unigram.model", online = true }
        fields.links = { type = "word_alignment", unit = "words" }
    """,
    "ids": 'fields.x.column = "tokens"',
    "chat": 'fields.x = { chat = "messages", tokenizer = "tokenizer.json" }',
    "audio": 'fields.x = { column = "audio", type = "audio", sample_rate = 2000 }',
    "features": 'fields.x = { column = "feats", type = "kaldi_matrix" }',
    "token file": """
        fields.x.column = "tokens"
        sources.a.files = "a.bin"
        sources.a.format = "tokens"
        sources.a.token_dtype = "uint16"
        sources.a.token_offset = 4
        sources.a.document_end = 0
    """,
}
_ALL = tuple(KINDS)
_RECORDS = tuple(kind for kind in KINDS if kind != "token file")
_TEXT, _CHAT, _AUDIO, _ALIGNED = ("text", "aligned"), ("chat",), ("audio",), ("aligned",)
_TOKENS = (*_TEXT, "chat", "ids", "token file")
_SLICED = tuple(kind for kind in KINDS if kind != "aligned")
_FOLLOWED = ("ids", "audio", "features")


class Setting(NamedTuple):
    change: str  # It sets one key.
    needs: str = ""  # Without this, the change would be refused or make no difference.
    kinds: tuple[str, ...] = _ALL


def _each(changes, needs="", kinds=_ALL, prefix=""):
    return [Setting(prefix + change, needs, kinds) for change in changes.split("; ")]


_TWO = 'sources.b.files = "b.jsonl"'
_WEIGHTED = f"{_TWO}; sources.a.weight = 1; sources.b.weight = 1"
_APART = f'{_TWO}; mix.mode = "sequential"'
_KEY = 'sources.a.key = "id"'
_SCORE = "fields.score = {}"
_SECOND = 'fields.y = { column = "other", tokenizer = "unigram.model" }'
_ONLINE = "fields.x.online = true"
_SAMPLING = f"{_ONLINE}; fields.x.sampling = 0.1"
_LIMITED = "fields.x.max_length = 14"
_CROPPED = f'{_LIMITED}; fields.x.too_long = "crop"'
_FOLLOWS = 'fields.tags.follows = "x"'
_ODD = 'format = "tsv"; delimiter = ";"; skip_rows = 1; encoding = "utf-16-le"'
_COLUMNS = 'columns = ["id", "twin", "doc", "score", "text", "other", "links", "gappy"]'
_JOINED = f'{_ODD}; columns = ["id", "rank"]; files = "joined.odd"; key = "id"'
_PHASES = 'phase.a = { name = "first", until.steps = 2 }; phase.z.name = "last"'
_RAMP = f"{_WEIGHTED}; {_PHASES}; phase.b = {{ name = 'ramp', until.steps = 4, weights.b = 9 }}"
_SCHEDULE = f"{_WEIGHTED}; mix.schedule.a = {{ after = 10, weights.b = 5 }}"
_SOME = 'prepare.some.call = "pair_functions:some"'
_THIN = 'transform.thin.call = "pair_functions:thin"'
_MARK = f'{_SCORE}; transform.mark.call = "pair_functions:mark"'
_CONCAT = "concat = {}"
_JOINS = "concat.probability = 0.9"
_CHUNK = 'chunk = { field = "x", length = 8 }'
_PACK = 'pack = { field = "x", length = 20 }'


def _under(prefix, lines):
    return "; ".join(prefix + line for line in lines.split("; "))


def _noise(call, args):
    needs = f'transform.{call} = {{ call = "{call}", args = {{ fields = ["x", "y"], {args} }} }}'
    return Setting(f'transform.{call}.call = "{call}"', needs, _ALIGNED)


_TOP = [
    *_each('seed = 1; extends = "base.toml"; epoch_size = 19; partition_epoch = 2'),
    *_each('evaluate = true; order = "stored"; order = "reverse"'),
    *_each('order = "sorted"; order = "sorted_reverse"'),
    *_each('order = "laplace"; laplace_bin = 2', 'order = "laplace"; laplace_bin = 9'),
    Setting('sort_by = ["y"]', _SECOND, _RECORDS),
    Setting('on_error = "skip"', "fields.shaky = {}", _RECORDS),
    Setting(
        "max_errors = 200",
        'on_error = "skip"; sources.a.files = ["a?.jsonl", "broken.jsonl"]',
        _RECORDS,
    ),
]
_FIELDS = [
    Setting('fields.x.column = "other"', kinds=("text",)),
    Setting('fields.x.tokenizer = "bpe.model"', kinds=_TEXT),
    Setting('fields.x.vocabulary = "vocab.json"', kinds=_TEXT),
    *_each("bos = 5; eos = 6; prefix = [7, 8]", kinds=_TOKENS, prefix="fields.x."),
    *_each("pad = 3; min_length = 9; max_length = 14", prefix="fields.x."),
    Setting('fields.x.too_long = "crop"', _LIMITED),
    Setting("fields.x.sampling = 0.1", _ONLINE, _TEXT),
    *_each("fields.x.sampling_nbest = 2; fields.x.sampling_nbest = -1", _SAMPLING, _TEXT),
    Setting("fields.x.dropout = 0.4", f'{_ONLINE}; fields.x.tokenizer = "bpe.model"', _TEXT),
    Setting("fields.short.max_mismatch = 3", 'fields.short.follows = "x"', _FOLLOWED),
    Setting(
        'fields.links.unit = "words"', f'{_SECOND}; fields.links.type = "word_alignment"', ("text",)
    ),
    Setting("fields.links.optional = true", 'fields.links.column = "gappy"', _ALIGNED),
    *_each(
        'speeds = [0.5, 2]; offset = "from"; duration = "until"; end = "until"; channel = 1; '
        'root = "elsewhere"; min_seconds = 0.0055; max_seconds = 0.008',
        kinds=_AUDIO,
        prefix="fields.x.",
    ),
    *_each(
        'chat = "reply"; template = "other.jinja"; template = "plain"; tools = "tools"; '
        'train_on = "last"; train_on = "all"',
        kinds=_CHAT,
        prefix="fields.x.",
    ),
    Setting('fields.x.dtype = "float64"', kinds=("ids", "audio", "features")),
    Setting('fields.x.dtype = "int64"', kinds=_TOKENS),
    Setting(_ONLINE, f'{_SCORE}; transform.is_text.call = "pair_functions:is_text"', ("text",)),
    Setting('fields.x.type = "floats"', 'fields.x.column = "spelled"', ("ids",)),
    Setting("fields.x.sample_rate = 4000", kinds=_AUDIO),
    Setting(_FOLLOWS, _CROPPED, ("text", *_FOLLOWED)),
    Setting("fields.halves.stride = 2", 'fields.halves.follows = "x"', _FOLLOWED),
    Setting("fields.doc.output = false", "fields.doc = {}", _RECORDS),
]
_OVERRIDES = [
    each._replace(change=f"sources.a.{each.change}")
    for each in _FIELDS
    if each.change.split(" = ")[0].split(".")[-1] in FieldOverride.model_fields
]
_SOURCES = [
    Setting('sources.a.files = "fewer.jsonl"', kinds=_RECORDS),
    Setting('sources.a.format = "pair_functions:tenfold"', _SCORE, _RECORDS),
    *_each(
        f"{_ODD}; {_COLUMNS}",
        _under("sources.a.", f'{_ODD}; {_COLUMNS}; files = "a.odd"'),
        _TEXT,
        "sources.a.",
    ),
    *_each(
        'token_dtype = "uint8"; token_offset = 2; document_end = 0',
        kinds=("token file",),
        prefix="sources.a.",
    ),
    *_each(
        'key = "id"; where.doc = [0, 2, 3, 5, 6]; exclude.text = "test.txt"; unique = ["twin"]',
        kinds=_RECORDS,
        prefix="sources.a.",
    ),
    Setting("sources.a.constants.year = 2026", "fields.year = {}"),
    *_each('keep_keys = "keep.txt"; drop_keys = "drop.txt"', _KEY, _RECORDS, "sources.a."),
    Setting("sources.a.unique_keys = true", 'sources.a.key = "twin"', _RECORDS),
    Setting("sources.a.count_special = false", f"{_CROPPED}; fields.x.eos = 6", _TOKENS),
    Setting("sources.a.split = [0, 0.7]"),
    Setting('sources.a.split_by = ["doc"]', "sources.a.split = [0, 0.7]", _RECORDS),
    Setting("sources.a.max_length_ratio = 2", _SECOND, _RECORDS),
    Setting("sources.a.weight = 3", _WEIGHTED),
    *_each('repeat = 1.5; draw = "stored"; streaming = true', prefix="sources.a."),
    Setting("sources.a.streaming = true", _WEIGHTED),
    Setting("sources.a.shuffle_span = 2", kinds=_RECORDS),
    Setting("sources.a.interleave = 2", "sources.a.streaming = true", _RECORDS),
    Setting('sources.a.collate = "pair_functions:count_rows"', _APART),
    *_each(
        _JOINED,
        f"{_KEY}; fields.rank.dtype = 'int64'; {_under('sources.a.join.a.', _JOINED)}",
        _RECORDS,
        "sources.a.join.a.",
    ),
    Setting(
        'sources.a.join.b.missing = "drop"',
        f'{_KEY}; sources.a.join.b = {{ files = "joined.jsonl", key = "id" }}',
        _RECORDS,
    ),
]
# A file of nothing but ids has no key to be joined by, and no other format takes all of these.
ALWAYS_REFUSED = _each(
    'token_dtype = "uint16"; token_offset = 4; document_end = 0',
    f'{_KEY}; sources.a.join.b = {{ files = "joined.jsonl", key = "id" }}',
    _RECORDS,
    "sources.a.join.b.",
)
_MIX = [
    *_each('mode = "polling"; mode = "sequential"; temperature = 5', _TWO, prefix="mix."),
    *_each('sizes = "truncate_to_least"; sizes = "pad_to_most"', _TWO, prefix="mix."),
    Setting('mix.by = "x"', _WEIGHTED),
    *_each("after = 25; weights.b = 0.2", _SCHEDULE, prefix="mix.schedule.a."),
    Setting("mix.schedule.b.temperature = 9", f"{_TWO}; mix.schedule.b.after = 30"),
]
_BATCH = [
    *_each(
        "max_tokens.x = 30; max_rows = 3; max_unpadded_tokens = 30; fit = [[9, 3], [99, 2]]; "
        "drop_last = true; pad_multiple = 7; shapes = [13, 300]; per_step = 4; window = 8; "
        'sort = false; shuffle = false; collate = "pair_functions:stack"',
        prefix="batch.",
    ),
    Setting("batch.balance = false", "batch.max_tokens.x = 70; batch.window = 13"),
    Setting("batch.max_seconds = 0.015", kinds=_AUDIO),
]
_PHASE = [
    *_each(
        "a.name = 'start'; a.until.steps = 3; z.until.steps = 3; z.batch.max_tokens.x = 24; "
        "z.batch.max_rows = 2; z.batch.per_step = 6",
        _PHASES,
        prefix="phase.",
    ),
    *(
        Setting(f"phase.{name}.until.{key} = {3 * size}", f"{_PHASES}; {own}")
        for name, key, size in (("c", "tokens", 100), ("d", "examples", 6), ("e", "passes.a", 0.25))
        for own in [f"phase.{name} = {{ name = '{name}', until.{key} = {size} }}"]
    ),
    Setting("phase.z.weights.b = 5", f"{_WEIGHTED}; {_PHASES}"),
    Setting("phase.z.temperature = 9", f"{_TWO}; {_PHASES}"),
    Setting("phase.b.ramp = true", _RAMP),
    Setting("phase.z.batch.max_seconds = 0.012", _PHASES, _AUDIO),
    Setting("phase.z.pack.length = 12", f"{_PHASES}; {_PACK}", _SLICED),
]
_FUNCTIONS = [
    Setting(_SOME),
    *_each('args.every = 3; depends_on = "keep.txt"', _SOME, prefix="prepare.some."),
    Setting('prepare.some.sources = "a"', f"{_SOME}; {_WEIGHTED}"),
    Setting(_THIN),
    Setting('transform.thin.sources = "a"', f"{_THIN}; {_WEIGHTED}"),
    Setting("transform.thin.augment = true", f"{_THIN}; evaluate = true"),
    Setting('transform.thin.phases = "last"', f"{_THIN}; {_PHASES}"),
    *_each("args.by = 5; batched = true", _MARK, _RECORDS, "transform.mark."),
    Setting(
        'transform.count.stage = "row"',
        f'{_SCORE}; transform.count.call = "pair_functions:count"',
        _RECORDS,
    ),
    _noise("casing", "upper = 0.5"),
    _noise("typos", "probability = 0.9, char_swap = 1"),
    _noise("copy_noise", "probability = 0.3, max_words = 2"),
    _noise("terminology", "probability = 0.5, template = '{src} {trg}'"),
    _noise("drop_end_punctuation", "probability = 1"),
    Setting(
        'transform.noise.call = "mix_noise"',
        'transform.noise.args = { field = "x", files = "noise.wav" }',
        _AUDIO,
    ),
    Setting('transform.spectra.call = "fbank"', 'transform.spectra.args.field = "x"', _AUDIO),
    Setting('transform.z.call = "spec_augment"', 'transform.z.args.field = "x"', ("features",)),
]
_REGROUPING = [
    Setting('concat.sources = "a"', f"{_JOINS}; {_WEIGHTED}"),
    Setting(_JOINS, _CONCAT),
    *_each(
        'max_segments = 3; max_length = 24; merge = "pair_functions:last"; '
        "fields.x.multiple_of = 5",
        _JOINS,
        prefix="concat.",
    ),
    Setting('concat.same = "doc"', f"{_JOINS}; fields.doc = {{}}", _RECORDS),
    *_each('context = 2; choose = "pair_functions:threes"', prefix="concat."),
    Setting('concat.groups = "groups.txt"', _KEY, _RECORDS),
    Setting('concat.delimiter = ","', f'{_KEY}; concat.groups = "commas.txt"', _RECORDS),
    Setting("concat.fields.x.strip_last = 6", f"{_CONCAT}; fields.x.eos = 6", _TOKENS),
    Setting("concat.fields.x.separator = 4", _CONCAT, _TOKENS),
    Setting('concat.fields.score.scalar = "sum"', f"{_CONCAT}; {_SCORE}", _RECORDS),
    *_each(
        'field = "x"; length = 6; hop = 4; min_length = 7; pick = "random"',
        _CHUNK,
        _SLICED,
        "chunk.",
    ),
    Setting('chunk.sources = "a"', f"{_CHUNK}; {_WEIGHTED}", _SLICED),
    Setting('chunk.copy = ["y"]', f"{_CHUNK}; {_SECOND}", ("text", "chat", *_FOLLOWED)),
    *_each(
        'field = "x"; length = 16; split = false; overlap = 2; max_segments = 1; full_steps = true',
        _PACK,
        _SLICED,
        "pack.",
    ),
    Setting('pack.sources = "a"', f"{_PACK}; {_WEIGHTED}", _SLICED),
]
SETTINGS = [
    *_TOP,
    *_FIELDS,
    *_OVERRIDES,
    *_SOURCES,
    *ALWAYS_REFUSED,
    *_MIX,
    *_BATCH,
    *_PHASE,
    *_FUNCTIONS,
    *_REGROUPING,
]


@cache
def values_in(text):
    """Each value by its path. An empty table is a value too."""

    def flat(value, path):
        if not (isinstance(value, dict) and (value or not path)):
            return {path: value}
        return {p: v for key, each in value.items() for p, v in flat(each, (*path, key)).items()}

    return flat(tomllib.loads(text.replace("; ", "\n")), ())


def schema_keys(path=()):
    """The paths of the keys that hold no table of further keys. A star stands for any entry."""
    for key in keys_of(type_at(path)):
        inner = [*schema_keys((*path, key)), *schema_keys((*path, key, "*"))]
        yield from inner or [(*path, key)]


@cache
def key_of(setting):
    """The schema's key that a setting sets."""
    (path,) = values_in(setting.change)
    for key in [("extends",), *schema_keys()]:
        if len(key) <= len(path) and all(map(fnmatchcase, path, key)):
            return key
    raise LookupError(f"the schema has no key for {setting.change}")


def can_combine(first, second):
    """Whether they are of different keys, and do not need different values of a third.

    A source's own key for a field counts as the job's, which it overrides.
    """
    needs, others = values_in(first.needs), values_in(second.needs)
    keys = {each.change.removeprefix("sources.a.").partition(" = ")[0] for each in (first, second)}
    agree = all(others.get(path, value) == value for path, value in needs.items())
    return agree and len(keys) == 2


def job_of(kind, settings, without=None):
    """The job file's content. `without` is a setting whose needs stay, while its change goes."""
    values = values_in(_COMMON) | values_in(KINDS[kind])
    for setting in settings:
        values |= values_in(setting.needs)
    for setting in settings:
        ((path, value),) = values_in(setting.change).items()
        if setting is not without:
            values[path] = value
            continue
        # A source's own key for a field takes the job's with it, if that has the same value.
        for each in (path, path[2:] if path[2:3] == ("fields",) else None):
            if values.get(each) == value:
                del values[each]
    job = {}
    for (*steps, key), value in values.items():
        table = reduce(lambda table, step: table.setdefault(step, {}), steps, job)
        table[key] = table.get(key, {}) if value == {} else value
    listed = [(job, key) for key in ("prepare", "transform", "phase")]
    for table, key in [*listed, (job.get("mix", {}), "schedule"), (job["sources"]["a"], "join")]:
        if key in table:
            table[key] = [entry for _, entry in sorted(table[key].items())]
    return job
