"""What a trainer's process sees: imports, ranks, arrays and the wire."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import seqfeed
from seqfeed.net import wire
from seqfeed.ranks import find_rank
from support.jobs import ids, pairs_job, read_epoch, reference, snapshot


def test_importing_loads_no_heavy_package():
    code = "import seqfeed, sys; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {"numpy", "zmq", "msgpack"} <= loaded
    assert not loaded & {"pyarrow", "pydantic", "torch", "seqfeed_service"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, (0, 1)),
        (
            {"RANK": "2", "WORLD_SIZE": "4", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"},
            (2, 4),
        ),
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "8"}, (3, 8)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, (0, 1)),  # A batch script, outside srun.
    ],
)
def test_the_rank_comes_from_the_launcher(monkeypatch, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert find_rank(None, None, None) == expected
    assert find_rank(1, 2, None) == (1, 2)


def test_half_a_rank_is_refused(monkeypatch):
    with pytest.raises(seqfeed.JobError, match="both rank and world_size"):
        find_rank(1, None, None)
    with pytest.raises(seqfeed.JobError, match="ranks count from 0"):
        find_rank(2, 2, None)
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(seqfeed.JobError, match="WORLD_SIZE=None"):
        find_rank(None, None, None)


@pytest.mark.long
@pytest.mark.parametrize("in_process", [True, False])
@pytest.mark.parametrize("dtype", ["int32", "uint16", "float32"])
def test_arrays_are_aligned_writable_and_the_trainers_to_keep(tmp_path, in_process, dtype):
    job = pairs_job(tmp_path, {"a": 4000}, {"max_tokens": 900}, fields={"src": {"dtype": dtype}})
    expected = read_epoch(job)
    with seqfeed.local(job, in_process=in_process, workers=None if in_process else 1) as loader:
        for batch in loader:
            assert batch["src"].flags.carray
            batch["src"][:] = 0
        loader.set_epoch(0)
        kept = list(loader)
        list(loader)
    assert all(np.array_equal(a["src"], b["src"]) for a, b in zip(kept, expected, strict=True))


def test_a_loader_refuses_to_be_copied_or_used_once_closed(tmp_path):
    with reference(pairs_job(tmp_path)) as loader:
        batch = next(iter(loader))
        with pytest.raises(seqfeed.Error, match="state_dict"):
            pickle.dumps(loader)
    with pytest.raises(seqfeed.Error, match="closed"):
        next(iter(loader))
    with pytest.raises(KeyError, match="'src', 'trg'"):
        batch.mask("source")
    with pytest.raises(seqfeed.Error, match="0 outputs for a batch of"):
        seqfeed.in_order([(batch, [])])


@given(
    arrays.arrays(
        st.sampled_from([np.uint16, np.int64, np.float32, np.bool_]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_small_empty_and_strided_arrays_cross_the_wire(array):
    frames = wire.encode({"a": [array.T, None]})
    got = wire.decode(frames)["a"][0]
    assert (len(frames), got.shape, got.dtype, got.tobytes()) == (
        1,
        array.T.shape,
        array.dtype,
        array.T.tobytes(),
    )


def test_a_large_array_has_its_own_frame_and_is_copied_only_if_misaligned():
    array = np.arange(100_000)
    head, frame = wire.encode(array)
    assert np.shares_memory(wire.decode([head, frame]), array)
    got = wire.decode([head, memoryview(bytearray(b"\0" + frame))[1:]])
    assert got.flags.aligned
    assert np.array_equal(got, array)


def test_batches_can_be_gathered_from_all_ranks_and_in_order_notices_if_they_were_not(tmp_path):
    job = pairs_job(tmp_path, concat={})
    ranks = [read_epoch(job, rank=rank, world_size=2) for rank in range(2)]
    gathered = [pickle.loads(pickle.dumps(batch)) for own in ranks for batch in own]
    assert list(map(snapshot, gathered)) == [snapshot(batch) for own in ranks for batch in own]
    assert seqfeed.in_order((batch, batch.ids) for batch in gathered) == sorted(ids(gathered))
    with pytest.warns(UserWarning, match="went to other ranks"):
        seqfeed.in_order((batch, batch.ids) for batch in ranks[0])
