"""Data that does not fit its tokenizer warns, on every route and from a warm cache."""

import json
import warnings

import pytest
import tokenizers

import seqfeed
from support.jobs import reference, write_job, write_jsonl
from support.processes import run_seqfeed

WORDS = {"</s>": 0, "<unk>": 1, "a": 2, "b": 3}


def text_job(folder, values, sources=("s",), **field):
    (folder / "vocab.json").write_text(json.dumps(WORDS))
    write_jsonl(folder / "data.jsonl", [{"text": each} for each in values])
    return write_job(
        folder,
        fields={"text": {"tokenizer": "vocab.json"} | field},
        sources={name: {"files": "data.jsonl"} for name in sources},
        batch={"max_rows": 2},
    )


def warned(open_loader):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with open_loader() as loader:
            for _ in range(2):
                list(loader)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("values", "field", "wanted"),
    [
        (["a x", "b y z"], {}, "60.0% of the tokens of field 'text' are unknown"),
        ([[2, 0], [3, 0], [2]], {}, "2 of 3 examples already end with the eos of field 'text'"),
        (["a </s>", "b"], {}, "1 of 2 examples already end with the eos"),
        (["a b", "a", ""], {"prefix": "a"}, "2 of 3 examples already start with the bos or prefix"),
        ([[2, 4], [-1, -100]], {}, "field 'text' has 2 ids that its tokenizer lacks"),
    ],
)
def test_a_misfit_warns_once_from_a_cold_and_a_warm_cache(tmp_path, values, field, wanted):
    job = text_job(tmp_path, values, **field)
    for _ in range(2):
        (text,) = warned(lambda: reference(job))
        assert text.startswith("source 's': ")
        assert wanted in text


@pytest.mark.long
def test_the_warning_reaches_a_trainer_through_workers_and_the_commands(tmp_path, capfd):
    job = text_job(tmp_path, ["x y"])
    assert warned(lambda: seqfeed.local(job, workers=1)) == warned(lambda: reference(job)) != []
    assert "are unknown" not in capfd.readouterr().err  # The service does not say it again.
    for command in ("peek", "prepare"):
        assert run_seqfeed(command, job).stderr.count("are unknown to its tokenizer") == 1


@pytest.mark.long
@pytest.mark.parametrize("field", [{}, {"eos": 7}, {"bos": "<unk>"}])
def test_a_few_unknown_tokens_are_only_reported_and_added_ones_do_not_count(tmp_path, field):
    job = text_job(tmp_path, ["a " * 19 + "x"], **field)
    assert warned(lambda: reference(job)) == []
    report = json.loads(run_seqfeed("inspect", job, "--json").stdout)
    assert report["sources"]["s"]["unknown"] == {"text": 0.05}


@pytest.mark.parametrize(
    "model",
    [
        tokenizers.models.Unigram([("a", -1.0), ("<unk>", 0.0)], 1),
        tokenizers.models.WordLevel({"a": 0, "?": 1}, "?"),
        tokenizers.models.BPE({"a": 0, "?": 1}, [], unk_token="?"),
    ],
)
def test_each_kind_of_hugging_face_model_tells_its_unknown_token(tmp_path, model):
    tokenizers.Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    job = text_job(tmp_path, ["a", "x"], tokenizer="tokenizer.json", eos=False)
    assert "50.0% of the tokens" in warned(lambda: reference(job))[0]


def test_one_mistake_in_many_sources_is_not_told_many_times(tmp_path):
    job = text_job(tmp_path, ["x"], sources=[f"s{n}" for n in range(40)])
    texts = warned(lambda: reference(job))
    assert len(texts) == 5
    assert "35 more sources" in texts[-1]
