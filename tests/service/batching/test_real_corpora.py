"""The main job on real text, by every route."""

import gzip
import pickle
import sys
from contextlib import ExitStack

import pytest
import sentencepiece

import seqfeed
from support.jobs import (
    ROOT,
    SHARED,
    examples,
    mt_job,
    needs_shared,
    read_epoch,
    reference,
    rows,
    snapshots,
)
from support.processes import running, serving

pytestmark = needs_shared
MT = SHARED / "data/mt"
TRAINER = """
import pickle, sys
sys.path.insert(0, sys.argv[1])
import seqfeed
from support.jobs import snapshots
with seqfeed.connect(sys.argv[2], "train", rank=int(sys.argv[3]), world_size=4) as loader:
    with open(sys.argv[4], "wb") as file:
        pickle.dump(snapshots(loader, epochs=2), file)
"""


def test_every_pair_comes_once_with_sentencepieces_own_tokens(tmp_path):
    batches = read_epoch(mt_job(tmp_path))
    assert len(set(examples(batches))) == len(examples(batches)) == 5997
    model = sentencepiece.SentencePieceProcessor(model_file=str(MT / "spm8k.model"))
    for field, language in (("src", "en"), ("trg", "de")):
        lines = []
        for name in ("ntrex", "geneval", "tatoeba"):
            text = gzip.decompress((MT / f"{name}.{language}.gz").read_bytes()).decode("utf-8-sig")
            lines += [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]
        assert rows(batches, field) == model.encode(lines, add_eos=True)
        for batch in batches:
            assert batch[field].size <= 4096
            assert (batch[field][~batch.mask(field)] == model.pad_id()).all()


@pytest.mark.long
@pytest.mark.parametrize("window", [700, 100_000])
def test_one_worker_gives_the_bytes_of_the_reference(tmp_path, window):
    job = mt_job(tmp_path, window=window)
    with reference(job) as expected, seqfeed.local(job, workers=1, cache=tmp_path / "own") as got:
        assert snapshots(got, epochs=2) == snapshots(expected, epochs=2)


@pytest.mark.long
def test_four_ranks_of_a_service_get_the_bytes_of_the_reference(tmp_path):
    job = mt_job(tmp_path, window=700)
    with (
        serving(job, workers=3, flags=["--cache", tmp_path / "own"]) as service,
        ExitStack() as stack,
    ):
        command = [sys.executable, "-c", TRAINER, ROOT / "tests", service.address]
        trainers = [
            stack.enter_context(running([*command, rank, tmp_path / f"rank{rank}"]))
            for rank in range(4)
        ]
        for trainer in trainers:
            assert trainer.process.wait(120) == 0, trainer.log()
    by_rank = [pickle.loads((tmp_path / f"rank{rank}").read_bytes()) for rank in range(4)]
    for rank, got in enumerate(by_rank):
        with reference(job, rank, 4) as expected:
            assert got == snapshots(expected, epochs=2)
    # Batch n goes to rank n % 4, so one rank with the same step size sees them all in turn.
    with reference(job, per_step=4) as alone:
        in_turn = [batch for step in zip(*by_rank, strict=True) for batch in step]
        assert [batch[:3] for batch in snapshots(alone, epochs=2)] == [b[:3] for b in in_turn]
