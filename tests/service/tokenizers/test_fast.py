"""`fastokens` gives the very ids of `tokenizers`, or is not used."""

import json
import sys

import pyarrow as pa
import pytest
import tokenizers
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

from seqfeed import DataError
from seqfeed_service.tokenizers import fast
from seqfeed_service.tokenizers.huggingface import HuggingFace
from support.containers import files_job
from support.jobs import read_epoch, rows, write_jsonl
from support.odd_text import CODES, KINDS, around, differing, odd_strings, tokenizer_of

fastokens = pytest.importorskip("fastokens")
needs_recent = pytest.mark.skipif(
    tokenizers.__version__ < "0.23", reason="fastokens was compared with later versions only"
)


@pytest.fixture
def asked(monkeypatch):
    """The texts that `fastokens` is given. It gets even the first ones."""
    texts, load = [], fastokens.Tokenizer.from_json_str

    class Watched:
        def __init__(self, description):
            self.real = load(description)

        def encode_batch_flat(self, strings):
            texts.extend(strings)
            return self.real.encode_batch_flat([s.replace("planted", "plant ed") for s in strings])

        from_json_str = classmethod(lambda cls, description: cls(description))

    monkeypatch.setattr(fastokens, "Tokenizer", Watched)
    monkeypatch.setattr(fast, "_BYTES_MIN", 0)
    return texts


@needs_recent
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_librarys_ids(asked, kind):
    assert fast.kind_of(tokenizer_of(kind)) == kind
    texts = ["", *odd_strings(0, 4000), *around(CODES[:400] + CODES[::997]), "a" * 20_000]
    assert differing(tokenizer_of(kind), [texts]) == []
    assert 2000 < len(asked) < len(texts)


@pytest.mark.parametrize(
    "token",
    [
        AddedToken("a", single_word=True),
        AddedToken(".", rstrip=True),
        AddedToken("the ", lstrip=True),
        AddedToken("a\n"),
        AddedToken("<e", normalized=True),
        AddedToken("é", normalized=True),
        AddedToken("é", normalized=False),
    ],
    ids=repr,
)
@pytest.mark.parametrize("kind", ["GPT-2", "Qwen"])
def test_added_tokens_are_found_as_the_library_finds_them(asked, kind, token):
    model = tokenizer_of(kind)
    model.add_tokens([token])
    assert differing(model, [odd_strings(1, 1000)]) == []


def test_special_tokens_are_split_if_the_folder_says_so(asked):
    model, texts = tokenizer_of("GPT-2"), odd_strings(2, 300)
    beside = {"tokenizer_config.json": b'{"split_special_tokens": true}'}
    found = HuggingFace(model.to_str().encode(), beside.get).encode_all(
        pa.array(texts, pa.large_string())
    )
    model.encode_special_tokens = True
    assert [row.tolist() for row in found.rows()] == [model.encode(text).ids for text in texts]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "normalizer", normalizers.Strip()),
        lambda model: setattr(
            model, "pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True)
        ),
        lambda model: setattr(model.pre_tokenizer, "use_regex", False),
        lambda model: setattr(model, "pre_tokenizer", None),
        lambda model: setattr(model.model, "unk_token", "a"),
    ],
)
def test_any_other_kind_is_left_to_the_library(asked, change):
    change(model := tokenizer_of("GPT-2"))
    assert differing(model, [odd_strings(3, 100)]) == asked == []


def test_dropout_is_switched_off(asked):
    model, texts = tokenizer_of("GPT-2"), odd_strings(4, 200)
    described = json.loads(model.to_str())
    described["model"]["dropout"] = 0.5
    ours = HuggingFace(Tokenizer.from_str(json.dumps(described)).to_str().encode(), {}.get)
    assert list(map(ours.encode, texts)) == [model.encode(text).ids for text in texts]


def job_of(folder, texts):
    tokenizer_of("GPT-2").save(str(folder / "tokenizer.json"))
    files = write_jsonl(folder / "a.jsonl", [{"text": text} for text in texts])
    field = {"tokenizer": "tokenizer.json", "eos": False}
    return files_job(folder, files, {"text": field}, {"on_error": "skip"})


@needs_recent
@pytest.mark.parametrize("how", ["switched off", "not installed"])
def test_a_worker_without_it_gives_the_same_stream(tmp_path, monkeypatch, asked, how):
    job = job_of(tmp_path, odd_strings(5, 200))
    wanted, used = rows(read_epoch(job), "text"), len(asked)
    if how == "switched off":
        monkeypatch.setenv(fast.VARIABLE, "0")
    else:
        monkeypatch.setitem(sys.modules, "fastokens", None)
    assert rows(read_epoch(job, cache=tmp_path / "other"), "text") == wanted
    assert len(asked) == used > 0


@needs_recent
def test_a_planted_difference_is_caught_deep_in_the_data_and_never_skipped(
    tmp_path, monkeypatch, asked
):
    monkeypatch.setattr(fast, "_CHECKED_BYTES", 0)
    job = job_of(tmp_path, ["the usual text " * 20] * 15_000 + ["a planted one " * 20] * 30_000)
    with pytest.raises(DataError, match=r"different ids .* 'a planted one .*FAST_TOKENIZER=0"):
        read_epoch(job)
