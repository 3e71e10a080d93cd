"""What users stored with any release opens in this one. Add a sample for each new version."""

import json
import pickle
import shutil

import pytest

import seqfeed
from seqfeed.state import STATE_VERSION
from support import release
from support.jobs import examples, reference
from support.release import STORED

# The release's jobs stay as they were typed, so some of them earn a warning today.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STATES = json.loads((STORED / "states-v1.json").read_text())


@pytest.mark.parametrize("version", range(1, STATE_VERSION + 1))
def test_a_saved_state_goes_on_as_it_did_when_saved(version):
    """The sample was saved in a window that a change of world size had already cut anew."""
    sample = json.loads((STORED / f"state-v{version}.json").read_text())
    with reference(STORED / "train.toml") as loader:
        loader.load_state_dict(sample["state"])
        batches = [batch for _ in range(2) for batch in loader]
    assert [" ".join(f"{s}{n}" for s, n in examples([batch])) for batch in batches] == sample[
        "tail"
    ]


@pytest.mark.long
@pytest.mark.parametrize("name", release.JOBS)
def test_a_state_of_each_kind_of_job_goes_on_as_released(data, name):
    """With the `per_step` that it was saved with, and with one that cuts its window anew."""
    for per_step, tail in STATES[name]["tails"].items():
        with reference(release.job_file(data, name), per_step=int(per_step)) as loader:
            loader.load_state_dict(STATES[name]["state"])
            assert release.digest(release.pinned_batches(loader, name), name) == tail


def test_pickled_batches_tell_all_that_they_did(data):
    for name, stored in pickle.loads((STORED / "batches-v1.pickle").read_bytes()).items():
        with reference(release.job_file(data, name), per_step=3) as loader:
            _, fresh = next(batches := iter(loader)), next(batches)
        assert release.digest([stored], name) == release.digest([fresh], name)
        numbered = [seqfeed.in_order([(each, range(each.size))]) for each in (stored, fresh)]
        assert numbered[0] == numbered[1]


def test_a_key_file_opens_a_service(data, tmp_path):
    key_file = tmp_path / "key"
    shutil.copy(STORED / "key-v1.txt", key_file)
    key_file.chmod(0o600)
    with seqfeed.local(release.job_file(data, "plain"), workers=1, key_file=key_file) as loader:
        assert len(examples(loader)) == 5300
