"""Chooses the fields for pairs of texts, for documents, and for any other table."""

import numpy as np

from seqfeed_service.formats.tokens import RUN_IDS
from seqfeed_service.init.corpus import SIDES
from seqfeed_service.init.draft import Line, Table
from seqfeed_service.init.guess import Guess, Kind, TokenizerChoice, column_key
from seqfeed_service.init.names import SOURCE_WORDS, TARGET_WORDS, is_language, role_of, words
from seqfeed_service.init.sample import Column, Sample, content_of

_DOCUMENTS = ("text", "content", "document", "body", "txt", "txt_gz", "json_text", "code")
_IDS = ("input_ids", "tokens", "token_ids", "ids")
_LABELS = ("label", "labels", "class", "sentiment", "cls")
_ENDINGS = ("", "_text", "_sentence", "_ids", "_id")
_FIELDS_MAX = 32


def guess_pairs(sample: Sample, tokenizer: TokenizerChoice) -> Guess | None:
    sides, assumed = _sides(sample)
    if len(sides) != 2:
        return None
    fields = {name: tokenizer.for_either(name, c) for name, c in zip(SIDES, sides, strict=True)}
    return Guess(Kind.PAIRS, fields, sides, assumed=[assumed] if assumed else [])


def _sides(sample: Sample) -> tuple[list[Column], str]:
    for content in ("text", "ids"):
        source, target = (
            sample.named([word + end for end in _ENDINGS for word in own], content)
            for own in (SOURCE_WORDS, TARGET_WORDS)
        )
        # A `target` may also be a class, and a `source` the place that a text is from.
        if source and target and source.is_class == target.is_class:
            return [source, target], ""
    texts = [each for each in sample.holding("text") if not each.is_class]
    by_language = [c for c in texts if is_language(c.name.rpartition(".")[2]) and c.name != "id"]
    sides = by_language if len(by_language) > 1 else [each for each in texts if each.is_prose]
    has_target = any(role_of(each.name) > 0 for each in sides)
    is_other = sample.named(_DOCUMENTS, "text") or _label(sample) or len(sides) > 2
    if len(sides) < 2 or (sides is not by_language and is_other and not has_target):
        return [], ""
    sides = sorted(sides, key=lambda each: role_of(each.name))
    source, target = sides[0], sides[-1] if has_target else sides[1]
    return [source, target], (
        f"The column {source.name!r} is taken for the source, and {target.name!r} for the target. "
        "For another direction, change each field's column."
    )


def guess_documents(sample: Sample, tokenizer: TokenizerChoice, is_flat: bool) -> Guess | None:
    """`is_flat` says that the ids come from a file that does not tell where documents end."""
    if ids := sample.named(_IDS, "ids"):
        return _tokenized(sample, ids, tokenizer, is_flat)
    prose = [each for each in sample.holding("text") if each.is_prose]
    named = sample.named(_DOCUMENTS, "text", "numeral")
    is_only = len(prose) == 1 and (_label(sample) or np.mean([len(t) for t in prose[0].texts]) > 30)
    if not (text := named or (prose[0] if is_only else None)) or sample.holding("bytes"):
        return None
    guess = Guess(Kind.DOCUMENTS, {"input_ids": tokenizer.for_text("input_ids", text)}, [text])
    if not named:
        guess.assumed.append(f"The column {text.name!r} is taken for the text.")
    if label := _label(sample):
        guess.kind, guess.fields["labels"] = Kind.RECORDS, _as_stored("labels", label, tokenizer)
        guess.used.append(label)
        guess.assumed.append(f"The column {label.name!r} is taken for each text's class.")
    return guess


def _tokenized(sample: Sample, ids: Column, tokenizer: TokenizerChoice, is_flat: bool) -> Guess:
    keys = tokenizer.for_ids("input_ids", ids)
    guess = Guess(Kind.DOCUMENTS, {"input_ids": keys}, [ids])
    rows = [row for row in ids.values if content_of(row) == "ids"]
    lengths, eos = set(map(len, rows)), tokenizer.eos if tokenizer.is_given else None
    if labels := sample.named(("labels",), "ids"):
        guess.fields["labels"] = column_key("labels", labels) | {"follows": Line("input_ids")}
        guess.used.append(labels)
    if labels or _label(sample) or (len(rows) > 1 and len(lengths) == 1 and RUN_IDS not in lengths):
        # Such rows are finished examples, which packing would cut or run together.
        guess.kind = Kind.RECORDS
        for other in filter(None, [_label(sample), sample.named(("attention_mask",), "ids")]):
            guess.fields[other.name] = _as_stored(other.name, other, tokenizer)
            guess.used.append(other)
        if labels and any(len(a) != len(b) for a, b in zip(rows, labels.values, strict=False)):
            del guess.fields["labels"]["follows"]
    elif is_flat and eos is not None and any(eos in row for row in rows):
        guess.source["document_end"] = Line(eos).assuming("The tokenizer's eos ends each document.")
    elif is_flat:
        guess.assumed.append(
            "The ids are taken as one long text. To keep documents apart, add document_end with "
            "the id that ends each."
        )
    elif eos is not None and sum(eos in (row[0], row[-1]) for row in rows) < len(rows) / 2:
        keys["eos"] = Line(True).assuming("The documents do not end in eos, so it is added.")
    return guess


def guess_records(sample: Sample, tokenizer: TokenizerChoice) -> Guess | None:
    """Take every column that a batch can hold."""
    usable = [c for c in sample.columns if c.holds not in ("other", "turns", "nothing")]
    usable = [each for each in usable if each.name and _is_uniform(each)]
    usable = [each for each in usable if each.name != "__key__"] or usable
    if not (usable := usable[:_FIELDS_MAX]):
        return None
    fields = {each.name: _as_stored(each.name, each, tokenizer) for each in usable}
    said = (
        "The columns are of no kind that init knows, so each one that a batch can hold is a field. "
        "Remove those that you do not need."
    )
    return Guess(Kind.RECORDS, fields, usable, assumed=[said])


def _label(sample: Sample) -> Column | None:
    label = sample.named(_LABELS, "number", "numeral", "text")
    return label if label and not (label.has_nulls or label.is_prose) else None


def _is_uniform(column: Column) -> bool:
    contents = {content_of(each) for each in column.values if not isinstance(each, str)}
    lists = [each for each in column.values if isinstance(each, list)]
    return not column.has_nulls and len(contents) <= 1 and not any(None in own for own in lists)


def _as_stored(field_name: str, column: Column, tokenizer: TokenizerChoice) -> Table:
    if column.is_prose:
        return tokenizer.for_text(field_name, column)
    keys = column_key(field_name, column)
    numerals = [text.strip() for text in column.texts]
    is_numeric = bool(numerals) and all(
        content_of(t) == "numeral" and "," not in t for t in numerals
    )
    if is_numeric and "id" not in words(column.name):
        is_whole = all(len(each) < 19 and float(each).is_integer() for each in numerals)
        keys["dtype"] = Line("int64" if is_whole else "float32")
    return keys
