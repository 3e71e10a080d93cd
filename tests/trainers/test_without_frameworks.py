import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed.fit import largest_that_fits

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
