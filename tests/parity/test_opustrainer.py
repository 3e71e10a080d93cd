"""The example's curriculum beside the real OpusTrainer, and the real Marian at the pipe's end."""

import gzip
import json
import random
import re
import shutil
import subprocess
import sys

import pytest

from support.jobs import ROOT
from support.models import WORDS, model_of
from support.processes import SEQFEED, running, wait_until
from support.translation import MT_TOOLS, aligned_records, cat

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
COLUMNS = ("src", "trg", "links")
WORDS_OF_LETTERS = [word for word in WORDS if word.isalpha()]


def test_the_shares_and_the_rates_of_noise_are_opustrainers(tmp_path):
    rng = random.Random(0)
    (tmp_path / "pieces.model").write_bytes(model_of("unigram bytes"))
    for name, count in (("a", 1500), ("b", 2000), ("c", 1000)):
        ends = rng.choices([".", "?", ""], k=count)
        for language in ("en", "de"):
            lines = (" ".join(rng.choices(WORDS_OF_LETTERS, k=6)) + end + "\n" for end in ends)
            (tmp_path / f"{name}.{language}.gz").write_bytes(gzip.compress("".join(lines).encode()))
    command = [sys.executable, ROOT / "benchmarks/curriculum.py", tmp_path, "--copies=1"]
    command += ["--rounds=1", "--flags=--workers 2", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    theirs, ours = json.loads(done.stdout).values()
    assert len(theirs) == 3 * 4 + 7
    assert ours.keys() == theirs.keys()
    for name, figure in theirs.items():
        if name.endswith("lines"):  # Each of the two overruns a stage by up to one batch.
            assert ours[name] == pytest.approx(figure, abs=1000), name
        elif ":" in name:
            assert ours[name] == pytest.approx(figure, abs=0.025), name
        else:  # This is four standard errors of the difference of two such counts.
            assert ours[name] == pytest.approx(figure, abs=4 * (2 * figure / 27_000) ** 0.5), name


def marian_command(guide):
    """The guide's own pipe, with a model that is tiny and saved often."""
    text = (ROOT / "docs/translation.md").read_text()
    pipe = re.search(r"```sh\n(seqfeed cat .*?)```", text, re.S)[1].replace("\\\n", " ")
    producer, trainer = pipe.strip().split("|")
    tiny = "--type transformer --enc-depth 1 --dec-depth 1 --dim-emb 16 --transformer-dim-ffn 16"
    tiny += " --transformer-heads 2 --cpu-threads 1 -w 200 --mini-batch 16 --maxi-batch 4 -l 0.01"
    tiny += (
        f" --save-freq 20u --disp-freq 10u --overwrite --seed 1 --guided-alignment-weight {guide}"
    )
    trainer = trainer.replace("marian --config model.yml", f"{MT_TOOLS}/pymarian train {tiny}")
    return producer.replace("seqfeed", " ".join(SEQFEED)), trainer


def costs(log):
    return {int(n): float(cost) for n, cost in re.findall(r"Up\. (\d+) : .*? Cost (\S+)", log)}


def test_marian_trains_from_the_pipe_with_guided_alignment_is_killed_and_goes_on(tmp_path):
    shutil.copy(ROOT / "examples/curriculum.toml", tmp_path)
    (tmp_path / "vocab.spm").write_bytes(model_of("unigram bytes"))
    for seed, name in enumerate(("clean", "medium", "dirty")):
        lines = ("\t".join(map(each.get, COLUMNS)) + "\n" for each in aligned_records(2000, seed))
        (tmp_path / f"{name}.tsv").write_text("".join(lines))
    whole = ["\t".join(cells) for cells in cat(tmp_path / "curriculum.toml", "--raw", "--epochs=0")]

    producer, trainer = marian_command(guide=1)
    with running(["bash", "-c", f"{producer} | {trainer}"], cwd=tmp_path) as first:
        first.wait_for_log(r"Up\. 30 :")
        [marian] = [each for each in first.children() if "train" in each.cmdline()]
        marian.kill()
        wait_until(lambda: first.process.poll() is not None)
        before = costs(first.log())
    step = json.loads((tmp_path / "pipe.json").read_text())["step"]

    command = f"{producer} | tee second.tsv | {trainer} --after {max(before) + 40}u"
    second = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    after = costs(second.stderr)
    assert 20 < min(after) <= max(before) + 10
    assert after[max(after)] < before[10]
    # tee ends with its reader, which may be within a line or a character.
    lines = (tmp_path / "second.tsv").read_bytes().rpartition(b"\n")[0].decode().split("\n")
    assert step > 0
    assert lines == whole[500 * step :][: len(lines)] != []

    # The same lines have another cost when the alignments weigh less, so Marian did use them.
    for name in ("pipe.json", *(each.name for each in tmp_path.glob("model.npz*"))):
        (tmp_path / name).unlink()
    command = "{} | {} --after 10u".format(*marian_command(guide=0.1))
    lighter = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    assert costs(lighter.stderr)[10] != pytest.approx(before[10], rel=0.2)
