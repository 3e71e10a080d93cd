"""Alignments that count words, held against what the libraries make of each word."""

import json
from itertools import accumulate, product

import pyarrow as pa
import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from seqfeed import DataError, JobError
from seqfeed_service.tokenizers.word_spans import count_words
from support.containers import saved
from support.jobs import read_epoch, rows, write_job, write_jsonl
from support.models import WORDS, model_of
from support.translation import (
    ALL_NOISE,
    IN_WORDS,
    SIDES,
    aligned_job,
    aligned_records,
    as_text,
    model_file,
    pairs_of,
    triples,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*unknown")
RECORDS = aligned_records(60)
# Normalising removes the first of these, and makes a space of a part of the next three.
ODD = ["\x01", "a\u00a8b", "a\u200bb", "a\u2581b", "語", "\ufb01", "<2de>"]


def library(kind="unigram"):
    return sentencepiece.SentencePieceProcessor(model_proto=model_of(kind))


def in_tokens(pairs, counts, front=0):
    """`counts` has, for each side, how many tokens each word has."""
    edges = [list(accumulate(own, initial=front)) for own in counts]
    spans = ([range(own[n], own[n + 1]) for own, n in zip(edges, p, strict=True)] for p in pairs)
    return sorted({pair for both in spans for pair in product(*both)})


def wanted_pairs(src, trg, pairs, encode, front=0):
    counts = [[len(encode(word)) for word in text.split()] for text in (src, trg)]
    ends = [front + sum(own) for own in counts]
    return [*map(list, in_tokens(pairs, counts, front)), ends]


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("kind", ["unigram", "unigram bytes", "bpe"])
def test_pairs_of_words_become_pairs_of_all_their_pieces(tmp_path, kind, online):
    records = aligned_records(200, words=WORDS[:12] + ODD)
    for record, gap in zip(records, ["  ", "\u00a0", "\t", " \u3000"] * 10, strict=False):
        record["src"] = gap + record["src"].replace(" ", gap) + gap
    side = {"tokenizer": model_file(tmp_path, kind), "online": online, "bos": True}
    found = triples(aligned_job(tmp_path, records, side))
    for record, (*_, pairs) in zip(records, found, strict=True):
        texts = record["src"], record["trg"], pairs_of(record["links"])
        assert pairs == wanted_pairs(*texts, library(kind).encode, front=1), record


def test_a_piece_that_runs_across_a_space_belongs_to_both_words(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(f"{word} of the {word}" for word in WORDS),
        model_prefix=tmp_path / "across",
        vocab_size=30,
        split_by_whitespace=False,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "across.model"))
    assert model.encode("a of the b", out_type=str) == ["\u2581", "a", "\u2581of\u2581the\u2581b"]
    records = [{"src": "a of the b", "trg": "a of the b", "links": f"{n}-{n}"} for n in range(4)]
    found = triples(aligned_job(tmp_path, records, {"tokenizer": "across.model", "eos": False}))
    assert [pairs for *_, pairs in found] == [[[0, 0], [0, 1], [1, 0], [1, 1]], *[[[2, 2]]] * 3]


def spelled(pieces, pairs, side):
    """The text of the pieces that the pairs reach on one side."""
    text = "".join(pieces[at] for at in sorted({pair[side] for pair in pairs}))
    return text.replace("\u2581", "").replace("##", "").replace("</w>", "")


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("unigram", {"sampling": 0.1}),
        ("unigram", {"sampling": 0.1, "sampling_nbest": -1}),
        ("unigram", {"sampling": 0.1, "sampling_nbest": -1, "vocabulary": "vocab.json"}),
        ("bpe", {"dropout": 0.5}),
        ("hf", {}),
        ("hf affixes", {"dropout": 0.5}),
    ],
)
def test_a_random_split_is_linked_as_it_fell(tmp_path, kind, keys):
    if kind.startswith("hf"):
        names = tokenizers.Tokenizer.from_str(model_of(kind).decode()).id_to_token
    else:
        listed = library(kind).id_to_piece(list(range(80)))[:: -1 if "vocabulary" in keys else 1]
        saved(tmp_path, "vocab.json", json.dumps({piece: n for n, piece in enumerate(listed)}))
        names = listed.__getitem__
    words = WORDS[:6]
    records = [
        {"src": " ".join(words), "trg": " ".join(words[::-1]), "links": f"{source}-{target}"}
        for source, target in product(range(6), repeat=2)
    ]
    side = {"tokenizer": model_file(tmp_path, kind), "online": True, "eos": False, **keys}
    found = triples(aligned_job(tmp_path, records, side))
    assert (len({tuple(src) for src, *_ in found}) > 5) == bool(keys)
    for (source, target), (src, trg, pairs) in zip(product(range(6), repeat=2), found, strict=True):
        assert spelled(list(map(names, src)), pairs, 0) == words[source]
        assert spelled(list(map(names, trg)), pairs, 1) == words[::-1][target]


def test_bytes_a_word_list_and_plain_text_each_count_their_own_items(tmp_path):
    records = [{"src": "ü  b", "trg": "c\u00a0d e", "links": "0-1 1-2"}]
    saved(tmp_path, "words.txt", "</s>\n<unk>\n")
    fields = {"src": {"tokenizer": "bytes"}, "trg": {"tokenizer": "words.txt"}}
    [(*_, pairs)] = triples(aligned_job(tmp_path, records, fields=fields))
    assert pairs == [[0, 0], [1, 0], [2, 1], [3, 1], [4, 1], [5, 2]]
    [(*_, pairs)] = triples(aligned_job(tmp_path, records, fields={"src": fields["src"]}))
    assert pairs == [[0, 1], [1, 1], [2, 2], [3, 2], [4, 2]]
    assert triples(aligned_job(tmp_path, records)) == [("ü  b", "c\u00a0d e", [[0, 1], [1, 2]])]


@given(st.lists(st.text(st.one_of(st.characters(codec="utf-8"), st.characters(categories="Z")))))
def test_words_are_those_of_str_split(texts):
    texts = [*texts, *(f"a{chr(code)}b" for code in range(0x100))]
    counts = count_words(pa.array(texts, pa.large_string()))
    assert counts.tolist() == [len(text.split()) for text in texts]


def test_noise_gives_the_same_pairs_in_words_and_in_pieces(tmp_path):
    in_words = triples(aligned_job(tmp_path, RECORDS, transform=ALL_NOISE))
    side = {"tokenizer": model_file(tmp_path), "online": True}
    found = triples(aligned_job(tmp_path, RECORDS, side, transform=ALL_NOISE))
    encode = library().encode
    assert sum(src != each["src"] for (src, *_), each in zip(in_words, RECORDS, strict=True)) > 30
    for (src, trg, pairs), tokens in zip(in_words, found, strict=True):
        ids = [[*encode(text), library().eos_id()] for text in (src, trg)]
        assert tokens == (*ids, wanted_pairs(src, trg, pairs, encode))


@pytest.mark.parametrize("online", [False, True])
def test_a_crop_removes_only_the_pairs_past_it(tmp_path, online):
    side = {"tokenizer": model_file(tmp_path), "online": online}
    whole = triples(aligned_job(tmp_path, RECORDS, side))
    cut = triples(aligned_job(tmp_path, RECORDS, side | {"max_length": 6, "too_long": "crop"}))
    for (*_, pairs), (src, trg, left) in zip(whole, cut, strict=True):
        assert left == [p for p in pairs[:-1] if max(p) < 5] + [[len(src) - 1, len(trg) - 1]]


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize(
    "rule", [None, {"strip_last": "</s>"}, {"strip_last": "</s>", "separator": ["<2de>", "a"]}]
)
@pytest.mark.parametrize("how", [{"max_segments": 4, "probability": 0.8}, {"context": 2}])
def test_joined_rows_keep_each_part_linked(tmp_path, online, rule, how):
    side = {"tokenizer": model_file(tmp_path), "online": online, "bos": True}
    alone = triples(aligned_job(tmp_path, RECORDS, side))
    concat = how | ({"fields": {"src": rule}} if rule else {})
    batches = read_epoch(aligned_job(tmp_path, RECORDS, side, concat=concat))
    assert max(len(parts) for batch in batches for parts in batch.segments) >= 3
    for batch in batches:
        for row, parts in enumerate(batch.segments):
            wanted, starts = [], [0, 0]
            for part in parts:
                pairs = alone[part.id][2][: -1 if rule and part is not parts[-1] else None]
                wanted += [[source + starts[0], target + starts[1]] for source, target in pairs]
                starts[0] += len(alone[part.id][0]) + (
                    len(rule.get("separator", ())) - 1 if rule else 0
                )
                starts[1] += len(alone[part.id][1])
            assert batch["links"][row, : batch.lengths["links"][row]].tolist() == wanted


def test_joined_text_is_linked_by_its_words(tmp_path):
    records = [
        {"src": "a b", "trg": "c", "links": "1-0"},
        {"src": "d", "trg": "e f", "links": "0-1"},
    ]
    rules = {"src": {"separator": " <sep> "}, "trg": {"separator": " "}}
    job = aligned_job(tmp_path, records, concat={"context": 1, "fields": rules})
    assert triples(job)[1] == ("a b <sep> d", "c e f", [[1, 0], [3, 2]])


def test_fixed_groups_keep_alignments_that_count_tokens(tmp_path):
    records = [{"id": n, "src": "ab", "trg": "c", "links": f"{n}-0"} for n in (0, 1)]
    concat = {"groups": saved(tmp_path, "groups.txt", "1;0\n").name}
    keys = {"links": {"unit": "tokens"}, "source": {"key": "id"}, "concat": concat}
    [(*_, pairs)] = triples(aligned_job(tmp_path, records, {"tokenizer": "bytes"}, **keys))
    assert pairs == [[1, 0], [2, 1], [3, 2], [5, 3]]


@pytest.mark.parametrize("online", [False, True])
def test_an_optional_alignment_may_be_lacking_in_a_source_or_a_record(tmp_path, online):
    pair = {"src": "a", "trg": "b"}
    sources = {
        "some": {"files": write_jsonl(tmp_path / "some.jsonl", [pair | {"links": "0-0"}, pair])},
        "none": {"files": saved(tmp_path, "none.tsv", "src\ttrg\na\tb\n").name},
    }
    fields = {name: {"tokenizer": "bytes", "online": online} for name in SIDES}
    keys = {"sources": sources, "batch": {"max_rows": 4}, "transform": ALL_NOISE[3:] * online}
    job = write_job(tmp_path, fields=fields | {"links": IN_WORDS | {"optional": True}}, **keys)
    assert sorted(rows(read_epoch(job), "links"), key=len) == [[], [], [[0, 0], [1, 1]]]
    with pytest.raises(DataError, match=r"some\.jsonl, line 2: field 'links': it has no value"):
        read_epoch(write_job(tmp_path, fields=fields | {"links": IN_WORDS}, **keys))


@pytest.mark.parametrize(
    "side", [{}, {"tokenizer": "bytes"}, {"tokenizer": "bytes", "online": True}]
)
def test_a_pair_past_the_last_word_is_a_bad_record(tmp_path, side):
    records = [{"src": "aa bb", "trg": "cc", "links": links} for links in ("1-0", "1-1")]
    with pytest.raises(DataError, match=r"line 2: .* pair 1-1, but .* have 2 and 1 words"):
        read_epoch(aligned_job(tmp_path, records, side))
    with pytest.warns(match="skipped"):
        assert len(triples(aligned_job(tmp_path, records, side, on_error="skip"))) == 1


def test_a_transform_sees_pairs_of_words_and_is_held_to_them(tmp_path):
    code = """
def shorten(example, context, mends):
    assert context.alignments("trg") == {"links": 1}
    assert example["links"].tolist() == [[0, 0], [1, 1]]
    return example | {"trg": "cc"} | ({"links": [(1, 0)]} if mends else {})
"""
    saved(tmp_path, "own.py", code)
    records, side = [{"src": "a b", "trg": "cc d", "links": "0-0 1-1"}], {"tokenizer": "bytes"}

    def job(mends):
        transform = [{"call": "own:shorten", "args": {"mends": mends}}]
        return aligned_job(tmp_path, records, side | {"online": True}, transform=transform)

    assert triples(job(True))[0][2] == [[1, 0], [1, 1], [2, 0], [2, 1], [3, 2]]
    with pytest.raises(DataError, match="after its functions: field 'links' has the pair 1-1"):
        read_epoch(job(False))


def test_words_that_would_make_millions_of_pairs_are_a_bad_record(tmp_path):
    records = [{"src": "a" * 100_000, "trg": "b" * 100_000, "links": as_text([(0, 0)])}]
    with pytest.raises(DataError, match=r"line 1: .* over 1,048,576 pairs"):
        read_epoch(aligned_job(tmp_path, records, {"tokenizer": "bytes"}))


def test_pairs_that_count_words_but_are_said_to_count_tokens_are_warned_of(tmp_path):
    records, side = aligned_records(150), {"tokenizer": model_file(tmp_path)}
    with pytest.warns(match=r'of field .links. reach no further .* set unit = "words"'):
        read_epoch(aligned_job(tmp_path, records, side, {"unit": "tokens"}))
    for record, (*_, pairs) in zip(
        records, triples(aligned_job(tmp_path, records, side)), strict=True
    ):
        record["links"] = as_text(pairs[:-1])
    read_epoch(aligned_job(tmp_path, records, side, {"unit": "tokens"}))  # A warning would fail.


def test_an_optional_alignment_under_another_name_is_warned_of(tmp_path):
    records = [{"src": "a", "trg": "b", "Alignment": "0-0"}]
    with pytest.warns(match="1 examples have no alignment.* the column 'Alignment'"):
        read_epoch(aligned_job(tmp_path, records, links={"optional": True}))
    with pytest.raises(JobError, match="give the field optional = true"):
        read_epoch(aligned_job(tmp_path, records))


def test_an_evaluation_may_leave_out_the_alignment_that_its_noise_needs(tmp_path):
    aligned_job(tmp_path, RECORDS, transform=ALL_NOISE)
    job = write_job(tmp_path, "dev", extends="train.toml", evaluate=True, fields={"links": False})
    assert rows(read_epoch(job), "src") == [record["src"] for record in RECORDS]


def test_shapes_need_room_for_the_pairs(tmp_path):
    batch, side = {"max_rows": 4, "shapes": [80]}, {"tokenizer": "bytes"}
    with pytest.raises(DataError, match=r"'links' .* make batch\.shapes a table by field"):
        read_epoch(aligned_job(tmp_path, RECORDS, side, batch=batch))
    batch["shapes"] = {"src": [80], "trg": [80], "links": [512]}
    batches = read_epoch(aligned_job(tmp_path, RECORDS, side, batch=batch))
    assert {each["links"].shape for each in batches} == {(4, 512, 2)}


ONLINE = {"tokenizer": "bytes", "online": True}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"side": ONLINE, "links": {"unit": "tokens"}}, 'set unit = "words"'),
        ({"links": {"unit": "tokens"}}, "counts the tokens of 'src', which has none"),
        ({"side": ONLINE, "fields": {"trg": {"tokenizer": "bytes"}}}, "online = true on both"),
        ({"fields": {"doc": {"unit": "words"}}}, 'doc.unit needs type = "word_alignment"'),
        ({"fields": {"doc": {"optional": True}}}, 'doc.optional needs type = "word_alignment"'),
        ({"fields": {"src": {"column": "doc"}}}, "counts the words of 'src', but it holds int"),
        ({"concat": {}}, "concat.fields.src.separator must start and end with a space"),
        ({"side": ONLINE, "concat": {"fields": {"links": {}}}}, "an alignment follows the fields"),
        ({"side": ONLINE, "pack": {"field": "src", "length": 9}}, "does not survive chunk or pack"),
    ],
)
def test_what_an_alignment_cannot_honour_is_refused(tmp_path, keys, message):
    with pytest.raises(JobError, match=message):
        read_epoch(aligned_job(tmp_path, RECORDS, **keys))
