"""The speech formats with the keys that came before them."""

import shutil

import numpy as np
import pytest

import seqfeed
from support.containers import tar_bytes
from support.jobs import (
    examples,
    read_epoch,
    reference,
    snapshot,
    snapshots,
    write_job,
    write_jsonl,
)
from support.processes import serving
from support.speech import (
    AUDIO,
    cut,
    encoded,
    noise,
    plain_matrix,
    unpadded,
    write_ark,
    write_kaldi,
)
from support.streaming import small_blocks

TALK, COUNT = noise(16_000), 12
TIMES = [(n / 16, (1 + n % 3) / 16) for n in range(COUNT)]
SOURCES = {"kaldi": "kaldi", "lhotse": "cuts.jsonl", "nemo": "manifest.json"}


@pytest.fixture
def corpus(tmp_path):
    """The same segments of one recording, in each format."""
    (folder := tmp_path / "corpus").mkdir()
    (folder / "talk.wav").write_bytes(encoded(TALK))
    (folder / "audio_0.tar").write_bytes(tar_bytes([("talk.wav", encoded(TALK))]))
    matrices = {f"u{n}": plain_matrix(np.full((n + 1, 3), n)) for n in range(COUNT)}
    write_kaldi(
        folder / "kaldi",
        wav_scp=["talk talk.wav"],
        segments=[f"u{n} talk {start} {start + length}" for n, (start, length) in enumerate(TIMES)],
        text=[f"u{n} u{n}" for n in range(COUNT)],
        feats_scp=write_ark(folder / "feats.ark", matrices),
    )
    write_jsonl(folder / "cuts.jsonl", [cut(f"u{n}", *times) for n, times in enumerate(TIMES)])
    entry = {"audio_filepath": "talk.wav", "shard_id": 0}
    entries = [{"offset": a, "duration": b, "text": f"u{n}"} for n, (a, b) in enumerate(TIMES)]
    write_jsonl(folder / "manifest.json", [entry | each for each in entries])
    return folder


def job_of(corpus, formats, source=None, feats=False, **keys):
    fields = {"audio": AUDIO | {"root": str(corpus), "sample_rate": 16000, "speeds": [0.9, 1]}}
    fields |= {"text": {"tokenizer": "bytes"}} | ({"feats": {"root": str(corpus)}} if feats else {})
    own = {n: {"files": str(corpus / SOURCES[n]), "format": n} | (source or {}) for n in formats}
    return write_job(corpus.parent, fields=fields, sources=own, batch={"max_rows": 2}, **keys)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("name", SOURCES)
def test_an_epoch_has_each_segment_and_resumes_after_a_move(corpus, name, streaming):
    keys = {"source": {"streaming": streaming}, "feats": name == "kaldi"}
    with small_blocks():
        with reference(job_of(corpus, [name], **keys)) as loader:
            batches = iter(loader)
            first, state, tail = next(batches), loader.state_dict(), list(batches)
        moved = shutil.move(corpus, corpus.with_name("moved"))
        with reference(job_of(moved, [name], **keys)) as loader:
            loader.load_state_dict(state)
            assert snapshots(loader) == list(map(snapshot, tail))
    texts = [bytes(row[:-1].tolist()) for _, row in unpadded([first, *tail], "text")]
    assert sorted(texts) == sorted(f"u{n}".encode() for n in range(COUNT))


def test_an_evaluation_that_extends_a_job_over_all_three(corpus):
    base = job_of(corpus, SOURCES)
    batches = read_epoch(write_job(corpus.parent, "dev", extends=base.name, evaluate=True))
    assert len(set(examples(batches))) == 3 * COUNT
    for id_, row in unpadded(batches):
        np.testing.assert_array_equal(row, TALK[1000 * id_ :][: 1000 * (1 + id_ % 3)])


def test_workers_with_a_shared_cache_give_the_reference_stream(corpus, monkeypatch):
    monkeypatch.setenv("SEQFEED_SHARED_CACHE", str(corpus.parent / "shared"))
    job = job_of(corpus, SOURCES, concat={})
    with serving(job) as service:
        for rank in range(2):
            with reference(job, rank, 2) as loader:
                expected = snapshots(loader)
            with seqfeed.connect(service.address, rank=rank, world_size=2) as loader:
                assert snapshots(loader) == expected


def test_features_are_packed_and_mix_with_those_of_another_format(corpus):
    files = write_jsonl(corpus / "more.jsonl", [{"feats": [[0.5] * 3] * 4}])
    sources = {"a": {"files": "kaldi", "format": "kaldi", "fields": {"feats": {"root": "."}}}}
    keys = {"pack": {"field": "feats", "length": 7}, "batch": {"max_rows": 2}}
    job = write_job(corpus, fields={"feats": {}}, sources=sources | {"b": {"files": files}}, **keys)
    found = np.concatenate([row for _, row in unpadded(read_epoch(job), "feats")])
    assert found.dtype.kind == "f"
    assert sorted(found[:, 2]) == sorted(
        [0.5] * 4 + [n for n in range(COUNT) for _ in range(n + 1)]
    )
