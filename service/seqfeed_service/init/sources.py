"""Makes a source of each corpus: how it is read, what its columns are for, and how large it is."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.files.compression import compression_of
from seqfeed_service.formats.records import Records, name_record
from seqfeed_service.init.conversations import guess_conversations
from seqfeed_service.init.corpora import SOURCES_MAX
from seqfeed_service.init.corpus import SIDES, Corpus, Entry, Request, shown
from seqfeed_service.init.draft import Line, Table, values_of
from seqfeed_service.init.guess import Guess, Kind, TokenizerChoice
from seqfeed_service.init.layout import NoRecords, find_layout
from seqfeed_service.init.names import split_of
from seqfeed_service.init.sample import (
    EMPTY_SHARDS_MAX,
    Column,
    Sample,
    count_records,
    first_records,
)
from seqfeed_service.init.speech import guess_speech
from seqfeed_service.init.texts import guess_documents, guess_pairs, guess_records
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import Shard, find_shards
from seqfeed_service.util.messages import quoted

# A source within these limits is tried as a whole.
_SMALL_BYTES, _SMALL_SHARDS, _SMALL_CLIPS = 8 << 20, 200, 2000
_INFLATION = 3  # Text takes about so many times its compressed size.
_PAIRS_JUDGED_MIN = 20
_CORRELATION_MIN = 0.5
# A speech format makes its columns `audio` and `text` of these.
_IN_CLIPS = re.compile(r"audio_filepath|shard_id|offset|duration|_skipme|supervision.*")


@dataclass
class Source:
    corpus: Corpus
    keys: Table
    guess: Guess
    shards: list[Shard]
    is_small: bool

    @property
    def size_bytes(self) -> int:
        """About how large its files are once decompressed."""
        files = (file for shard in self.shards for file in shard.files)
        return sum(f.size * (_INFLATION if compression_of(f.path) else 1) for f in files)


def by_layout(corpus: Corpus, encoding: str | None) -> list[tuple[Corpus, Table]]:
    """Return the corpus with its keys, in parts if its few files are not all read alike."""
    is_few = len(corpus.entries) <= SOURCES_MAX
    parts, layouts = defaultdict[str, list[Entry]](list), dict[str, Table]()
    empty: list[tuple[Entry, NoRecords]] = []
    for entry in corpus.entries[:EMPTY_SHARDS_MAX]:
        try:
            layout = find_layout(entry, encoding)
        except NoRecords as fault:
            empty.append((entry, fault))
            continue
        if not is_few:
            return [(corpus, layout)]
        parts[key := repr(values_of(layout))].append(entry)
        layouts.setdefault(key, layout)
    if not parts:
        raise empty[0][1]
    next(iter(parts.values())).extend(entry for entry, _ in empty)
    return [(Corpus(entries), layouts[key]) for key, entries in parts.items()]


def paired_by_content(corpora: list[Corpus], encoding: str | None) -> list[Corpus]:
    """Pair just two text files, whose names tell nothing, if their lines' lengths go together."""
    entries = [entry for corpus in corpora for entry in corpus.entries]
    paths = tuple(path for entry in entries for path in entry.paths)
    if not (len(corpora) == len(paths) == 2 and all(each.may_be_text for each in entries)):
        return corpora
    sides = []
    for path in paths:
        try:
            records = first_records(
                Files(files=[path], format="text", encoding=encoding or "utf-8")
            )
        except DataError:  # It is no text, and reading it by itself will say so.
            return corpora
        sides += Sample(records).columns if records else []
    if len(sides) < 2 or not _go_together(*sides):
        return corpora
    return [Corpus([Entry(paths, "")])]


def make_source(
    corpus: Corpus, layout: Table, request: Request, tokenizer: TokenizerChoice
) -> Source:
    keys = {"files": Line(None)} | layout
    keys["files"] = keys["files"]._replace(value=corpus.shortest(request))
    spec = Files.model_validate(values_of(keys))
    shards = find_shards(spec)
    count = count_records(spec, shards, _SMALL_BYTES) if len(shards) <= _SMALL_SHARDS else None
    if not (records := first_records(spec, shards)):
        raise NoRecords(f"{corpus.entries[0].paths[0]} holds no records")
    _check_has_good_records(records, shards[0])
    sample = Sample(records)
    guess = _guess(corpus, sample, shards[0].format, tokenizer)
    _keep_to_training_rows(sample, guess)
    if "columns" not in keys:  # Otherwise `header` has said what each column is taken for.
        _tell_unused(sample, guess, shards[0].format)
    keys["files"] = keys["files"].assuming(*guess.assumed)
    is_small = count is not None and (guess.kind is not Kind.SPEECH or count <= _SMALL_CLIPS)
    return Source(corpus, keys | guess.source, guess, shards, is_small)


def _tell_unused(sample: Sample, guess: Guess, format_name: str) -> None:
    used = {each.name for each in guess.used}
    names = [each.name for each in sample.columns if each.name not in used]
    if format_name in ("lhotse", "nemo"):
        names = [name for name in names if not _IN_CLIPS.fullmatch(name)]
    if names:
        guess.assumed.append(f"These columns are not used: {quoted(names)}.")


def _check_has_good_records(records: Records, shard: Shard) -> None:
    """Give the reader's reason if no record is good, or none of a speech format has audio."""
    bad = records.bad | dict(records.lacking.get("audio", {}))
    if len(bad) == len(records.numbers):
        raise DataError(f"{name_record(shard, int(records.numbers[0]))}: {bad[0]}")


def _guess(corpus: Corpus, sample: Sample, format_name: str, tokenizer: TokenizerChoice) -> Guess:
    if corpus.is_parallel:
        return _parallel(corpus, sample, tokenizer)
    if format_name == "text":
        (text,) = sample.columns
        said = (
            "Each line is taken for a document, and lines are shuffled. If a text runs on over "
            "lines, save each text as one record of a JSONL file instead."
        )
        fields = {"input_ids": tokenizer.for_text("input_ids", text)}
        return Guess(Kind.DOCUMENTS, fields, [text], assumed=[said])
    if format_name == "json" and (wrapped := _wrapped_records(sample)):
        raise DataError(
            f"{corpus.shown} is one JSON object, with its records under {wrapped.name!r}; take "
            "them out, as with `jq -c '.data[]'`"
        )
    guess = (
        guess_speech(sample, tokenizer, corpus.entries[0].paths[0], format_name == "kaldi")
        or guess_conversations(sample, tokenizer)
        or guess_pairs(sample, tokenizer)
        or guess_documents(sample, tokenizer, format_name == "tokens")
        or guess_records(sample, tokenizer)
    )
    if not guess:
        raise JobError(
            f"{corpus.shown}: no column holds text, numbers or audio in every record, among "
            f"{quoted(each.name for each in sample.columns)}; write a job with a [[prepare]] "
            "function that converts them"
        )
    return guess


def _wrapped_records(sample: Sample) -> Column | None:
    """Find a list of several objects in a file that has just one record."""
    for column in sample.holding("other"):
        first, *others = column.values
        is_list = isinstance(first, list) and len(first) > 1 and isinstance(first[0], dict)
        if is_list and not (others or column.has_nulls):
            return column
    return None


def _parallel(corpus: Corpus, sample: Sample, tokenizer: TokenizerChoice) -> Guess:
    entry = corpus.entries[0]
    fields = {each.name: tokenizer.for_text(each.name, each) for each in sample.columns}
    guess = Guess(Kind.PAIRS, fields, sample.columns)
    if not entry.sides:
        guess.assumed.append(
            "The two files are taken as parallel, since their lines' lengths match."
        )
    if not (entry.sides and entry.sides[0].role < entry.sides[1].role):
        source, target = [side.label for side in entry.sides] or map(shown, entry.paths)
        guess.assumed.append(
            f"The source is taken to be {source}, and the target {target}. For the other "
            f"direction, swap {' and '.join(SIDES)} in files."
        )
    if _go_together(*sample.columns) is False:
        guess.assumed.append(
            f"{corpus.shown} are taken as parallel by their names, though their lines' lengths do "
            "not match. Check that they are."
        )
    return guess


def _go_together(source: Column, target: Column) -> bool | None:
    """Tell whether a long line on one side has a long one on the other. None means no telling."""
    count = min(len(source.texts), len(target.texts))
    lengths = np.log1p([[len(text) for text in side.texts[:count]] for side in (source, target)])
    if count < _PAIRS_JUDGED_MIN or np.ptp(lengths, axis=1).min() < 0.5:
        return None
    return bool(np.corrcoef(lengths)[0, 1] >= _CORRELATION_MIN)


def _keep_to_training_rows(sample: Sample, guess: Guess) -> None:
    column = sample.named(("split", "subset", "partition", "set"), "text")
    splits = {value: split_of(value) for value in set(column.texts)} if column else {}
    training = sorted(value for value, split in splits.items() if split == "train")
    if column and training:
        guess.used.append(column)
        guess.source["where"] = Line({column.name: training}).assuming(
            f"The column {column.name!r} tells training records from others, which are left out."
        )
    elif column and any(splits.values()):
        guess.assumed.append(
            f"The column {column.name!r} marks records as {quoted(sorted(splits))}, and all are "
            "kept. To take one split, add a where."
        )
