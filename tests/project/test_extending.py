"""CONTRIBUTING.md's examples work, and take nothing but their file and their line in a table."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from support.jobs import ROOT, write_job, write_jsonl
from support.processes import run_seqfeed

GUIDE = (ROOT / "CONTRIBUTING.md").read_text()
EXAMPLES = re.findall(
    r"Save \w+ as\s+`(\S+)`:.*?```python\n(.*?)```\n\nAdd `(.*?)` to `(\w+)`", GUIDE, re.S
)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs `seqfeed cat` from a copy of the source that has all the examples."""
    copy = tmp_path_factory.mktemp("extended") / "seqfeed_service"
    shutil.copytree(ROOT / "service/seqfeed_service", copy)
    tables = copy / "job/built_ins.py"
    assert len(EXAMPLES) == 3
    for path, code, line, table in EXAMPLES:
        (copy / path).write_text(code)
        head = f"\n{table} = {{\n"
        tables.write_text(tables.read_text().replace(head, f"{head}    {line}\n"))
    paths = {"PYTHONPATH": os.pathsep.join([str(copy.parent), str(ROOT / "client")])}
    return lambda job: run_seqfeed("cat", job, env=os.environ | paths)


def job_of(folder, files, fields, **keys):
    sources, batch = {"a": {"files": files}}, {"max_rows": 9}
    return write_job(folder, order="stored", fields=fields, sources=sources, batch=batch, **keys)


def test_a_format(extended, tmp_path):
    (tmp_path / "a.logfmt").write_text("id=1 text=one\nbroken\ntext=two id=2\n")
    result = extended(job_of(tmp_path, "a.logfmt", {"text": {}}, on_error="skip"))
    assert result.stdout == "one\ntwo\n"
    assert "a.logfmt, line 2: it is not made of name=value pairs" in result.stderr


@pytest.mark.parametrize(("evaluate", "wanted"), [(False, "3 2 1\n"), (True, "1 2 3\n")])
def test_a_transform(extended, tmp_path, evaluate, wanted):
    files = write_jsonl(tmp_path / "a.jsonl", [{"x": [1, 2, 3]}])
    reverse = [{"call": "reverse", "args": {"field": "x", "probability": 1}}]
    job = job_of(tmp_path, files, {"x": {}}, transform=reverse, evaluate=evaluate)
    assert extended(job).stdout == wanted


def test_a_lazy_field_type(extended, tmp_path):
    for name, values in (("a", [1, 2, 3]), ("b", [4, 5])):
        np.save(tmp_path / name, np.float32(values))
    records = [{"x": str(tmp_path / f"{name}.npy")} for name in ("a", "gone", "b")]
    files, pack = write_jsonl(tmp_path / "a.jsonl", records), {"field": "x", "length": 2}
    result = extended(job_of(tmp_path, files, {"x": {"type": "npy"}}, pack=pack, on_error="skip"))
    assert result.stdout == "1.0 2.0\n3.0 4.0\n5.0\n"
    assert "a.jsonl, line 2: field 'x'" in result.stderr


def test_general_code_does_not_name_audio():
    """The tables list every key, `init` knows all kinds of data, and some formats are for audio."""
    service = ROOT / "service/seqfeed_service"
    naming = {
        str(path.relative_to(service))
        for path in service.rglob("*.py")
        if path.parent.name not in ("audio", "init")
        and re.search("audio|fbank", path.read_text(), re.I)
    }
    formats = {f"formats/{name}.py" for name in ("oggzip", "kaldi", "lhotse", "nemo")}
    assert naming == {"job/built_ins.py", "job/tables/batch.py", "job/tables/fields.py", *formats}


def test_checking_a_job_loads_no_heavy_library(tmp_path):
    """It happens in the trainer's process, and imports each built-in that the job names."""
    calls = [{"call": call, "args": {"field": "x"}} for call in ("fbank", "spec_augment")]
    calls.insert(0, {"call": "mix_noise", "args": {"field": "x", "files": "a.jsonl"}})
    calls.append({"call": "whisper_fbank", "args": {"field": "y"}})
    calls.append({"call": "casing", "args": {"fields": ["text"]}})
    files = write_jsonl(tmp_path / "a.jsonl", [])
    fields = {"x": {"type": "audio"}, "y": {"type": "audio"}, "text": {}}
    job = job_of(tmp_path, files, fields, transform=calls)
    code = (
        "import sys; from seqfeed_service.job.resolve import resolve; resolve(sys.argv[1]); "
        "print(*{'pyarrow', 'soundfile', 'tokenizers'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, job], text=True) == "\n"
