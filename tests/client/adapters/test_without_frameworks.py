import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed.adapters.fit import largest_that_fits, made_up_batch
from support.jobs import pairs_job, read_epoch, snapshot

_ASK = """
import sys, seqfeed
assert not {"torch", "lightning", "transformers", "jax"} & set(sys.modules)
sys.modules["torch"] = None
for name in ("torch", "lightning", "hf"):
    try:
        getattr(seqfeed, name)
    except ModuleNotFoundError as error:
        print(error)
"""


def test_adapters_load_when_asked_for_and_name_what_is_missing(run_python):
    assert run_python("-c", _ASK).count("pip install torch") == 3
    with pytest.raises(AttributeError, match="tensorflow"):
        _ = seqfeed.tensorflow


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_search_finds_the_edge_and_never_tries_far_past_it(edge, most):
    tried = []
    assert largest_that_fits(lambda n: tried.append(n) or n <= edge, most) == min(edge, most)
    assert max(tried) <= min(max(2 * edge, 1), most)
    assert len(tried) <= 2 * most.bit_length()


def test_a_made_up_batch_answers_what_a_real_one_does():
    batch = made_up_batch({"src": [1, 1, 1], "weight": 0.5}, rows=2)
    assert snapshot(batch)[-1] == ({"src": 6}, 2)
    assert batch.labels("src").tolist() == [[1, 1, 1]] * 2
    assert batch["weight"].tolist() == [0.5, 0.5]


def test_with_shapes_all_hosts_have_one_shape_at_a_step(tmp_path):
    job = pairs_job(tmp_path, batch={"max_tokens": 120, "window": 60, "shapes": [8, 16, 30]})
    hosts = [read_epoch(job, rank=rank, world_size=3) for rank in range(3)]
    shapes = [[(batch["src"].shape, batch["trg"].shape) for batch in host] for host in hosts]
    assert shapes[0] == shapes[1] == shapes[2]
    assert 1 < len(set(shapes[0])) <= 3
