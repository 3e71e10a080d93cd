"""`[[mix.schedule]]`."""

from collections import Counter

import pytest

from support.jobs import examples, pairs_job, read_epoch


def counts(batches):
    return Counter(source for source, _ in examples(batches))


@pytest.mark.parametrize("weights", [{"web2": 3, "web*": 0}, {"web*": 0, "web2": 3}])
def test_a_name_beats_a_glob_whichever_is_written_first(tmp_path, weights):
    sizes = {name: (40, {"weight": 1}) for name in ("web1", "web2", "news")}
    job = pairs_job(tmp_path, sizes, mix={"schedule": [{"after": 60, "weights": weights}]})
    assert counts(read_epoch(job)) == {"web1": 20, "web2": 20 + 45, "news": 20 + 15}
