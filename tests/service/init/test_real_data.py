"""Published corpora give a job that runs."""

import pytest

from support.first_jobs import init
from support.jobs import SHARED, needs_shared, reference


@needs_shared
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:source .sharegpt_tools.")  # Bytes have no template for tools.
@pytest.mark.parametrize(
    ("files", "fields", "records"),
    [
        ("mt", ["src", "trg"], "all 5,997"),
        ("chat/alpaca.json.gz", ["input_ids"], "all 999"),
        ("chat/messages.json.gz", ["input_ids", "label"], "all 300"),
        ("chat/sharegpt_tools.json.gz", ["input_ids"], "all 300"),
        ("chat/preferences.json.gz", ["chosen", "rejected"], "all 300"),
        ("lm", ["input_ids"], "a sample"),
        ("speech/fsdd.tsv", ["audio", "text"], "all 600"),
        ("containers/jsonl", ["input_ids"], "all 1,319"),
        ("containers/tfrecord/translate_ende*", ["src", "trg"], "all"),
        ("containers/webdataset/sample.tgz", ["cls", "png"], "all"),
    ],
)
def test_a_real_corpus(files, fields, records):
    job = init(SHARED / "data" / files)
    assert f"It ran on {records}" in job.told
    with reference(job.path) as loader:
        assert list(next(iter(loader))) == fields
