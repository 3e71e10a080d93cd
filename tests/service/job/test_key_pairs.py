"""A sample of the pairs of job keys. `python tests/try_key_pairs.py` tries them all."""

from collections import Counter

import pytest

from key_pairs.settings import ALWAYS_REFUSED, SETTINGS, key_of, schema_keys
from key_pairs.trial import all_pairs, prepared_folder, try_settings

SAMPLED = 80


@pytest.fixture
def folder(tmp_path):
    with prepared_folder(tmp_path):
        yield tmp_path


def test_every_key_has_a_setting():
    assert set(map(key_of, SETTINGS)) == {("extends",), *schema_keys()}


@pytest.mark.slow
def test_every_setting_makes_a_difference_by_itself(folder):
    outcomes = {
        each: try_settings(folder, each.kinds[0], each, on_every_route=False) for each in SETTINGS
    }
    others = {each: outcome for each, outcome in outcomes.items() if outcome != "worked"}
    assert others == dict.fromkeys(ALWAYS_REFUSED, "refused")


@pytest.mark.slow
def test_two_keys_work_alike_on_every_route_or_are_refused(folder):
    outcomes = Counter(try_settings(folder, *pair) for pair in all_pairs()[:SAMPLED])
    assert outcomes["worked"] > SAMPLED / 2 > outcomes["refused"] > 0
