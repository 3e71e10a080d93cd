"""Records what the release makes of the jobs in `support.release`.

Run it only to add a job: `python tests/release/record.py`. It runs the release's own code, so the
records that are there come out the same.
"""

import json
import pickle
import subprocess
import sys
import tempfile
import warnings
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import release
from support.jobs import reference

PICKLED_JOBS = ("every column", "pack", "shapes", "collate")


def record(folder):
    release.write_data(folder)
    release.write_large_data(folder)
    streams, states, pickled = {}, {}, {}
    for name in [*release.JOBS, *release.LARGE_JOBS, *release.FORMATS]:
        job = release.job_file(folder, name)
        with reference(job, per_step=3, cache=folder / "cache") as loader:
            batches = release.pinned_batches(loader, name)
        streams[name] = release.digest(batches, name)
        if name in release.JOBS:
            states[name] = record_state(job, name, len(batches) // 4 + 1)
        if name in PICKLED_JOBS:
            pickled[name] = batches[1]
    for stem, records in (("streams", streams), ("states", states)):
        (release.STORED / f"{stem}-v1.json").write_text(json.dumps(records, indent=1) + "\n")
    (release.STORED / "batches-v1.pickle").write_bytes(pickle.dumps(pickled))


def record_state(job, name, after):
    """A state, and what follows it under the same and under another `per_step`."""
    cache = job.parent / "cache"
    with reference(job, per_step=3, cache=cache) as loader:
        list(islice(loader, after))
        state = loader.state_dict()
    tails = {}
    for per_step in (3, 2):
        with reference(job, per_step=per_step, cache=cache) as loader:
            loader.load_state_dict(state)
            tails[per_step] = release.digest(release.pinned_batches(loader, name), name)
    return {"state": state, "tails": tails}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        warnings.simplefilter("ignore")
        record(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as data:
            environment = release.unpack_release(source)
            subprocess.run([sys.executable, __file__, data], env=environment, check=True)
