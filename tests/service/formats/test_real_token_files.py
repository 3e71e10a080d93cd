"""What Megatron's and MosaicML's own writers write reads back equal."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from seqfeed import JobError
from support.chat import LM_TOOLS
from support.containers import read_fields, read_raw
from support.token_files import documents, write_megatron

pytestmark = pytest.mark.slow
WRITE = """
import json, shutil, sys, types
from decimal import Decimal
import numpy as np, torch
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

# The package's own __init__ files import every cloud's library, and the writer needs none.
for name in ("streaming", "streaming.base", "streaming.base.format"):
    sys.modules[name] = package = types.ModuleType(name)
    package.__path__ = [f"{sys.argv[1]}/{name.replace('.', '/')}"]
from streaming.base.format.mds.writer import MDSWriter
from streaming.base.util import merge_index

documents = json.load(open("documents.json"))
for dtype in ("uint16", "int32"):
    builder = IndexedDatasetBuilder(f"{dtype}.bin", getattr(np, dtype))
    for document in documents:
        builder.add_document(torch.tensor(document), [len(document)])
    builder.finalize(f"{dtype}.idx")
builder = IndexedDatasetBuilder("sentences.bin", np.uint16)
for document in documents:
    builder.add_item(torch.tensor(document[:1]))
    builder.add_item(torch.tensor(document[1:]))
    builder.end_document()
builder.finalize("sentences.idx")

columns = dict(tokens="ndarray:int32", free="ndarray", fixed="ndarray:float32:2,2", text="str")
columns |= dict(n="int", small="uint8", half="float16", big="str_int", exact="str_decimal")
columns |= dict(meta="json", raw="bytes", unsafe="pkl")
for out, compression in dict(plain=None, zstd="zstd:3", gz="gz", bz2="bz2", br="br").items():
    with MDSWriter(out=out, columns=columns, compression=compression, size_limit=8000) as writer:
        for n, ids in enumerate(documents):
            sample = dict(tokens=np.array(ids, "int32"), free=np.array(ids * 20, "uint16"))
            sample |= dict(fixed=np.full((2, 2), n, "float32"), text=f"ü{n}", n=-n, small=n)
            sample |= dict(half=n / 2, big=n + 10**12, exact=Decimal(n) / 4, raw=bytes([n]))
            writer.write(sample | dict(meta={"lang": "en"}, unsafe=[n]))
for part, own in enumerate([documents[:40], documents[40:]]):
    with MDSWriter(out=f"merged/{part}", columns={"tokens": "bytes"}, size_limit=4000) as writer:
        for ids in own:
            writer.write({"tokens": np.array(ids, "int64").tobytes()})
shutil.copytree("merged", "unmerged")
merge_index([f"merged/{part}/index.json" for part in range(2)], "merged", keep_local=True)
"""
DOCUMENTS = documents(100)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    (folder / "documents.json").write_text(json.dumps(DOCUMENTS))
    command, env = [sys.executable, "-c", WRITE, LM_TOOLS], os.environ | {"PYTHONPATH": LM_TOOLS}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


@pytest.mark.parametrize("name", ["uint16", "int32", "sentences"])
def test_megatron(written, tmp_path, name):
    assert read_fields(tmp_path, written / f"{name}.idx") == {"tokens": DOCUMENTS}


def test_the_other_tests_write_megatrons_files_as_it_does(written, tmp_path):
    ours = write_megatron(tmp_path, DOCUMENTS)
    assert ours.read_bytes() == (written / "uint16.idx").read_bytes()


@pytest.mark.parametrize("name", ["plain", "zstd", "gz", "bz2"])
def test_mds(written, name):
    right = [
        {"tokens": ids, "free": ids * 20, "fixed": np.full((2, 2), n).tolist(), "text": f"ü{n}"}
        | {"n": -n, "small": n, "half": n / 2, "big": n + 10**12, "exact": n / 4}
        | {"meta": {"lang": "en"}, "raw": bytes([n])}
        for n, ids in enumerate(DOCUMENTS)
    ]
    assert len(list((written / name).iterdir())) > 3
    assert read_raw(written / name, wanted=list(right[0])) == right


@pytest.mark.parametrize("files", ["merged", "unmerged", "merged/index.json", "merged/*/*.mds"])
def test_mds_in_several_folders_is_read_once(written, tmp_path, files):
    found = read_fields(tmp_path, written / files, format="mds", token_dtype="int64")
    assert found == {"tokens": DOCUMENTS}


def test_a_shard_that_is_also_there_decompressed_is_read_once(written, tmp_path):
    folder = shutil.copytree(written / "zstd", tmp_path / "both")
    shutil.copy(written / "plain/shard.00000.mds", folder)
    assert read_fields(tmp_path, folder, {"tokens": {}}) == {"tokens": DOCUMENTS}


def test_what_cannot_be_read_is_refused(written, tmp_path):
    with pytest.raises(JobError, match="'unsafe' is stored as 'pkl', which is not read"):
        read_raw(written / "plain")
    with pytest.raises(JobError, match=r"compression of .*\.br is not read"):
        read_raw(written / "br", format="mds")
    folder = shutil.copytree(written / "merged", tmp_path / "copy")
    shard = folder / "1/shard.00001.mds"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(JobError, match=r"00001\.mds has .* bytes, where .*index\.json says"):
        read_raw(folder)
    shard.unlink()
    with pytest.raises(JobError, match=r"there is no file .*00001\.mds"):
        read_raw(folder)
    for index in (folder / "index.json", folder / "1/index.json"):
        index.unlink()
    with pytest.raises(JobError, match="its writer may not have finished"):
        read_raw(folder)
