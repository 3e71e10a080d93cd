"""A job that would take all memory is refused at once."""

import pytest

import seqfeed
from support.jobs import read_epoch, write_job, write_jsonl


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pack": {"field": "x", "length": 10**9}}, r"pack\.length"),
        ({"pack": {"field": "x", "length": 8192, "overlap": 8191}}, r"pack\.overlap repeats"),
        ({"chunk": {"field": "x", "length": 8192, "hop": 1}}, r"chunk\.hop repeats"),
        ({"order": "sorted", "epoch_size": 10**10}, "smaller epoch_size"),
        ({"order": "laplace", "laplace_bin": 9, "epoch_size": 10**10}, "smaller epoch_size"),
        ({"batch": {"max_rows": 10**9, "shapes": [10**6]}}, "padding would make"),
        ({"batch": {"max_rows": 9, "shapes": [10**9]}}, "padding would make"),
        (
            {"batch": {"max_rows": 9, "pad_multiple": 2**20}, "chunk": {"field": "x", "length": 9}},
            "padding would make",
        ),
    ],
)
def test_it_is_refused_with_the_key_to_change(tmp_path, keys, message):
    sources = {"s": {"files": write_jsonl(tmp_path / "a.jsonl", [{"x": [1] * 500_000}])}}
    job = write_job(tmp_path, **{"sources": sources, "batch": {"max_rows": 8}} | keys)
    with pytest.raises(seqfeed.JobError, match=message):
        read_epoch(job)
