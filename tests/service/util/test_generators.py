"""`context.rng` is seeded for many examples at once, and must be NumPy's own generator."""

import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seqfeed_service.util.generators import Generators
from seqfeed_service.util.hashing import fingerprint_of


def numpys_own(seed):
    return np.random.default_rng(int.from_bytes(fingerprint_of(seed)))


@given(st.lists(st.tuples(st.integers(0, 2**63), st.text()), min_size=1, max_size=20))
def test_each_generator_is_the_one_that_numpy_seeds(seeds):
    generators = Generators(iter(seeds))
    for number, seed in enumerate(seeds):
        assert generators[number].bit_generator.state == numpys_own(seed).bit_generator.state


def test_a_generator_spawns_and_pickles_as_numpys_own():
    ours, theirs = Generators(["seed"])[0], numpys_own("seed")
    for _ in range(2):
        assert [each.random() for each in ours.spawn(2)] == [e.random() for e in theirs.spawn(2)]
    assert pickle.loads(pickle.dumps(ours)).random() == theirs.random()


def test_the_first_draws_are_numpys_own():
    generators = Generators(range(500))
    assert generators.first_draws().tolist() == [generators[n].random() for n in range(500)]
