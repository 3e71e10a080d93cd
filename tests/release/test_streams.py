"""Each job yields what it did in the release. If a digest changes, users' runs no longer repeat."""

import json
import shutil

import pytest

from support import release
from support.jobs import reference

# The release's jobs stay as they were typed, so some of them earn a warning today.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STREAMS = json.loads((release.STORED / "streams-v1.json").read_text())


@pytest.fixture(scope="module")
def large_data(data):
    release.write_large_data(data)
    yield data
    shutil.rmtree(data / "large")


def stream_of(folder, name):
    with reference(release.job_file(folder, name), per_step=3) as loader:
        return release.digest(release.pinned_batches(loader, name), name)


@pytest.mark.parametrize("name", [*release.JOBS, *release.FORMATS])
def test_the_stream_is_as_released(data, name):
    assert stream_of(data, name) == STREAMS[name]


@pytest.mark.long
@pytest.mark.parametrize("name", release.LARGE_JOBS)
def test_default_windows_and_blocks_are_as_released(large_data, name):
    assert stream_of(large_data, name) == STREAMS[name]
