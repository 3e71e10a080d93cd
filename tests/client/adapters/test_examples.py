"""Each example as a user starts it: on the real corpora where they are, else on its own data."""

import gzip
import re
import shutil
import tomllib
from itertools import islice

import pytest

from support.jobs import ROOT, SHARED, needs_shared, read_epoch, write_job
from support.processes import serving
from support.training import TORCHRUN

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
DATA = SHARED / "data"
on_both = pytest.mark.parametrize("data", ["toy", pytest.param("real", marks=needs_shared)])


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    copy = tmp_path_factory.mktemp("copy") / "examples"
    return shutil.copytree(ROOT / "examples", copy, ignore=shutil.ignore_patterns("data"))


def losses(output):
    found = re.findall(r"^step (\d+) loss (\S+)", output, re.MULTILINE)
    return {int(step): float(loss) for step, loss in found}


def falls(output, to):
    first, *_, last = losses(output).values()
    assert last < to * first, output


def own_job(examples, name, folder, saved_as="train", **keys):
    return write_job(folder, saved_as, extends=str(examples / f"{name}.toml"), **keys)


def test_translation_learns_and_resumes_from_a_service_under_a_new_mix(
    run_python, examples, tmp_path
):
    """The tutorial and the guide to translation run it under torchrun."""
    script = [examples / "translation.py", "--checkpoint", tmp_path / "saved.pt"]
    falls(run_python(*script, "--steps=20", "--set", "sources.short.weight=0.5"), to=0.6)
    with serving(examples / "translation.toml", workers=1) as service:
        with pytest.raises(AssertionError, match="that is --allow-changes") as refusal:
            run_python(*script, service.address, "--steps=22")
        assert "Traceback" not in str(refusal.value)
        resumed = run_python(*script, service.address, "--steps=22", "--allow-changes")
    assert list(losses(resumed)) == [22]


@needs_shared
def test_translation_learns_real_pairs(run_python, examples, tmp_path):
    mt = DATA / "mt"
    job = own_job(
        examples,
        "translation",
        tmp_path,
        fields={name: {"tokenizer": str(mt / "spm8k.model")} for name in ("src", "trg")},
        sources={
            name: {"files": {"src": str(mt / f"{name}.en.gz"), "trg": str(mt / f"{name}.de.gz")}}
            for name in ("ntrex", "geneval", "tatoeba")
        },
    )
    script = [examples / "translation.py", job, "--vocabulary=8000", "--steps=20"]
    falls(run_python(*TORCHRUN, "--nproc-per-node=2", *script), to=0.85)


def test_reweighting_turns_to_the_source_that_is_harder(run_python, examples):
    output = run_python(*TORCHRUN, "--nproc-per-node=2", examples / "reweight.py", "--steps=80")
    lines = re.findall(r"^step (?:60|80) (\w+): .* weight (\S+), (\d+) ex", output, re.MULTILINE)
    (_, _, easy), (name, weight, hard), (_, _, easy_later), (_, _, hard_later) = lines
    drawn = int(easy_later) - int(easy), int(hard_later) - int(hard)
    assert (name, float(weight) > 0.55) == ("manual", True)
    assert drawn[1] / sum(drawn) == pytest.approx(float(weight), abs=0.04)


@on_both
def test_jax_learns_and_compiles_once_a_shape(run_python, examples, tmp_path, data):
    job = []
    if data == "real":
        sources = {"news": {"files": str(DATA / "mt/ntrex.en.gz"), "format": "text"}}
        job = [own_job(examples, "jax_loop", tmp_path, sources=sources)]
    listen = (
        "import runpy, sys; sys.stderr = sys.stdout; sys.argv.pop(0); import jax;"
        "jax.config.update('jax_log_compiles', True); runpy.run_path(sys.argv[0], None, '__main__')"
    )
    output = run_python("-c", listen, "jax_loop.py", *job, "--epochs=1", cwd=examples)
    falls(output, to=0.6)
    job = job[0] if job else examples / "jax_loop.toml"
    shapes = tomllib.loads((examples / "jax_loop.toml").read_text())["batch"]["shapes"]
    assert len({int(batch.lengths["text"].max()) for batch in read_epoch(job)}) > len(shapes)
    assert 1 < output.count("Finished XLA compilation of jit(update)") <= len(shapes)


@on_both
def test_speech_learns_from_joined_utterances(run_python, examples, tmp_path, data):
    job = []
    if data == "real":
        digits = {"files": str(DATA / "speech/fsdd.tsv"), "columns": ["path", "speaker", "text"]}
        job = [own_job(examples, "speech", tmp_path, sources={"digits": digits})]
    falls(run_python(examples / "speech.py", *job, "--steps=41", cwd=tmp_path), to=0.3)
    batches = read_epoch(job[0] if job else examples / "speech.toml")
    assert {len(parts) for batch in batches for parts in batch.segments} == {1, 2, 3}


@on_both
def test_the_language_model_learns(run_python, examples, tmp_path, data):
    if data == "real":
        with gzip.open(DATA / "lm/peps.jsonl.gz") as documents:
            (tmp_path / "peps.jsonl").write_bytes(b"".join(islice(documents, 40)))
    else:
        run_python("-c", "import toy_data; toy_data.toy_job('')", cwd=examples)
    files = "peps.jsonl" if data == "real" else str(examples / "data/python-reference.jsonl")
    # The documents' openings only, to be quick.
    short = {
        "fields": {"input_ids": {"max_length": 48, "too_long": "crop"}},
        "pack": {"length": 64},
    }
    jobs = [
        own_job(examples, name, tmp_path, name, sources={"all": {"files": files, **part}}, **short)
        for name, part in [
            ("language_model", {"split": [0, 0.9]}),
            ("language_model_validation", {"split": [0.9, 1]}),
        ]
    ]
    falls(run_python(examples / "language_model.py", *jobs, "--steps=4", cwd=tmp_path), to=0.99)


@pytest.mark.parametrize(("name", "steps"), [("chat", 6), ("preferences", 5), ("pretraining", 30)])
def test_the_language_models_learn(run_python, examples, name, steps):
    falls(run_python(examples / f"{name}.py", f"--steps={steps}", cwd=examples), to=0.8)


def test_chat_refuses_a_job_with_another_tokenizer(run_python, examples):
    keys = ["--set=fields.input_ids.tokenizer=bytes", "--set=fields.input_ids.template=plain"]
    with pytest.raises(AssertionError, match="tokenizer is not that of"):
        run_python(examples / "chat.py", "--tiny", *keys)


def test_whisper_learns(run_python, examples):
    falls(run_python(examples / "whisper.py", "--steps=6", cwd=examples), to=0.8)
