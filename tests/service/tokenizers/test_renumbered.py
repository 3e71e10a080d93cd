"""A SentencePiece model with a vocabulary file of its own."""

import json
import random

import pytest
import sentencepiece

from seqfeed import JobError
from support.containers import files_job, read_fields, saved
from support.jobs import ROOT, read_epoch, rows
from support.processes import run_seqfeed

MODEL = ROOT / "tests/release/stored/pieces.model"
LIBRARY = sentencepiece.SentencePieceProcessor(model_file=str(MODEL))
pieces_of = LIBRARY.encode_as_pieces
LINES = [LIBRARY.decode(random.Random(n).sample(range(4, len(LIBRARY)), 12)) for n in range(30)]
TEXTS = [*LINES, f"{LINES[1]} 語 {LINES[2]} Ж"]  # The model knows neither of these two.
PIECES = [LIBRARY.id_to_piece(n) for n in range(LIBRARY.get_piece_size())]
# It lacks a piece that the texts have, and has a character that the model lacks.
LISTED = [each for each in PIECES if each[0] != "<" and each != pieces_of(LINES[1])[0]]
LISTED = [*random.Random(0).sample(LISTED, len(LISTED)), "語", ">>de<<"]
OPUS = {token: n for n, token in enumerate(["</s>", "<unk>", *LISTED, "<pad>"])}
FAIRSEQ = {token: n for n, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", *LISTED])}
COUNTED = "".join(f"{token} {n}\n" for n, token in enumerate(LISTED))


def job_of(folder, name, content, **field):
    own = {"tokenizer": str(MODEL), "vocabulary": saved(folder, name, content).name, **field}
    return files_job(folder, saved(folder, "a.txt", "\n".join(TEXTS)), {"text": own})


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("vocab.json", json.dumps(OPUS), OPUS),
        ("vocab.yml", "".join(f"{json.dumps(t)}: {n}\n" for t, n in OPUS.items()), OPUS),
        ("vocab.txt", "\n".join(OPUS), OPUS),
        ("dict.txt", COUNTED, FAIRSEQ),
        ("dict.txt", "\ufeff" + COUNTED.replace("\n", "\r\n"), FAIRSEQ),
    ],
    ids=["OPUS-MT", "Marian", "plain", "fairseq", "untidy fairseq"],
)
def test_the_librarys_pieces_get_the_files_ids(tmp_path, name, content, ids):
    batches = read_epoch(job_of(tmp_path, name, content, prefix=">>de<<"))
    pieces = ([">>de<<", *pieces_of(text), "</s>"] for text in TEXTS)
    right = [[ids.get(each, ids["<unk>"]) for each in row] for row in pieces]
    assert rows(batches, "text") == right
    assert {ids["語"], ids["<unk>"]} <= set(right[-1])
    assert (batches[0]["text"][~batches[0].mask("text")] == ids["<pad>"]).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Recommended")
def test_the_ids_are_those_of_transformers_marian_tokenizer(tmp_path):
    from transformers import MarianTokenizer

    found = rows(read_epoch(job_of(tmp_path, "vocab.json", json.dumps(OPUS))), "text")
    theirs = MarianTokenizer(str(MODEL), str(MODEL), str(tmp_path / "vocab.json"))
    assert found == theirs(TEXTS)["input_ids"]


def test_sampled_splits_and_cat_give_the_text_back(tmp_path):
    whole = json.dumps(OPUS | {each: 9000 + n for n, each in enumerate(PIECES) if each not in OPUS})
    plain = rows(read_epoch(job_of(tmp_path, "vocab.json", whole)), "text")
    job = job_of(tmp_path, "vocab.json", whole, online=True, sampling=0.1)
    assert rows(read_epoch(job), "text") != plain
    right = [LIBRARY.decode(pieces_of(text)).replace("Ж", "<unk>") for text in TEXTS]
    assert run_seqfeed("cat", job).stdout.splitlines() == right


@pytest.mark.parametrize(
    ("name", "content", "field", "message"),
    [
        ("dict.txt", "a 1\nb\n", {}, r"dict\.txt cannot be used as a vocabulary: line 2"),
        ("dict.txt", "a 1\na 2\n", {}, "line 2, 'a 2', is repeated"),
        ("a.vocab", "<unk>\t0\n", {}, "line 1"),
        ("vocab.txt", "</s>\na\n", {}, "it has no <unk>"),
        ("v.model", MODEL.read_bytes(), {}, "a tokenizer of its own"),
        ("vocab.txt", "<unk>\n", {"tokenizer": "bytes"}, "and bytes is none"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_mistakes(tmp_path, name, content, field, message):
    with pytest.raises(JobError, match=message):
        read_epoch(job_of(tmp_path, name, content, **field))


def test_it_needs_a_tokenizer(tmp_path):
    with pytest.raises(JobError, match="vocabulary needs a SentencePiece model"):
        read_fields(tmp_path, "a.txt", {"text": {"vocabulary": "a.txt"}})
