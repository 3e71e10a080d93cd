"""Arrow's special layouts give what its plain ones give, and whole numbers may be floats."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from seqfeed import DataError
from seqfeed_service.formats.common.arrow_layouts import plain
from support.containers import read_fields, saved, tar_bytes, write_arrow
from support.jobs import write_jsonl

TEXTS = ["one", "one", None, "longer than twelve bytes"]
LISTS = [[1, 2], [], None, [3]]
VIEWS = pa.array(TEXTS, pa.string_view())
LAYOUTS = {
    "string_view": VIEWS,
    "binary_view": VIEWS.cast(pa.binary_view()),
    "list_view": pa.array(LISTS, pa.list_view(pa.int32())),
    "large_list_view": pa.array(LISTS, pa.large_list_view(pa.int32())),
    "runs of text": pc.run_end_encode(pa.array(TEXTS)),
    "runs of numbers": pc.run_end_encode(pa.array([7, 7, None, 8])),
    "runs of views": pa.RunEndEncodedArray.from_arrays([2, 3, 4], VIEWS[1:]),
    "runs in lists": pa.ListArray.from_arrays(
        [0, 2, 2, 2, 3],
        pc.run_end_encode(pa.array([7, 7, 8])),
        mask=pa.array([False, False, True, False]),
    ),
    "dictionary of views": pa.DictionaryArray.from_arrays([0, 0, None, 3], VIEWS),
}
NESTED = {
    "struct": pa.StructArray.from_arrays([VIEWS], ["a"], mask=pa.array([False, True] * 2)),
    "list": pa.array([["a", None], None, [], ["b"]], pa.list_(pa.string_view())),
    "fixed list": pa.array([["a"], None, ["c"], ["b"]], pa.list_(pa.string_view(), 1)),
}


def arrow_file(folder, **columns):
    write_arrow(folder / "a.arrow", pa.table(columns))
    return folder / "a.arrow"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_null_is_a_bad_record_in_any_layout(tmp_path, layout):
    path = arrow_file(tmp_path, x=LAYOUTS[layout])
    with pytest.warns(UserWarning, match="a.arrow, record 3: field 'x': it has no value"):
        found = read_fields(tmp_path, path, job={"on_error": "skip"})
    assert found["x"] == [value for value in LAYOUTS[layout].to_pylist() if value is not None]


@pytest.mark.parametrize("layout", LAYOUTS | NESTED)
@pytest.mark.parametrize("start", range(5))
def test_any_slice_keeps_its_values_and_can_be_taken_from(layout, start):
    part = (LAYOUTS | NESTED)[layout][start:]
    assert plain(part).take(np.arange(len(part))[::-1]).to_pylist() == part.to_pylist()[::-1]


@pytest.mark.parametrize("write", [write_arrow, lambda path, table: pq.write_table(table, path)])
@pytest.mark.parametrize(
    ("shape", "axes"), [((4,), (0,)), ((2, 3), (0, 1)), ((2, 3), (1, 0)), ((2, 3, 4), (2, 1, 0))]
)
def test_tensors_keep_their_shape(tmp_path, write, shape, axes):
    stored = np.arange(5 * np.prod(shape), dtype=np.float32).reshape(5, *shape)
    kind = pa.fixed_shape_tensor(pa.float32(), shape, permutation=axes)
    tensors = pa.ExtensionArray.from_storage(
        kind, pa.array(stored.reshape(5, -1).tolist(), kind.storage_type)
    )
    wanted = tensors.to_numpy_ndarray().tolist()
    assert plain(tensors[2:]).to_pylist() == wanted[2:]
    path = tmp_path / ("a.arrow" if write is write_arrow else "a.parquet")
    write(path, pa.table({"x": tensors}))
    assert read_fields(tmp_path, path) == {"x": wanted}


def test_a_tensor_whose_axes_are_in_doubt_is_refused(tmp_path):
    channels_first = np.arange(24).reshape(1, 2, 3, 4).transpose(0, 3, 1, 2)
    path = arrow_file(tmp_path, x=pa.FixedShapeTensorArray.from_numpy_ndarray(channels_first))
    with pytest.raises(DataError, match=r"field 'x': .*permutation.*cannot be batched"):
        read_fields(tmp_path, path)


def test_a_null_tensor_is_a_bad_record(tmp_path):
    kind = pa.fixed_shape_tensor(pa.int8(), (2, 1))
    tensors = pa.ExtensionArray.from_storage(kind, pa.array([[1, 2], None], kind.storage_type))
    with pytest.raises(DataError, match="record 2: field 'x': it has no value"):
        read_fields(tmp_path, arrow_file(tmp_path, x=tensors))


def test_ids_may_be_floats(tmp_path):
    fields = {"x": {"tokenizer": "bytes"}}
    found = read_fields(tmp_path, arrow_file(tmp_path, x=[[97.0, 98.0]]), fields)
    assert repr(found["x"]) == "[[97, 98, 258]]"
    with pytest.raises(DataError, match=r"record 2: field 'x': it holds 97\.5, where a whole"):
        read_fields(tmp_path, arrow_file(tmp_path, x=[[97.0], [97.5]]), fields)


def test_a_key_that_is_a_float_meets_the_integer(tmp_path):
    join = {"files": write_jsonl(tmp_path / "b.jsonl", [{"id": 7, "y": "seven"}]), "key": "id"}
    path = arrow_file(tmp_path, id=[7.0])
    assert read_fields(tmp_path, path, {"y": {}}, key="id", join=[join]) == {"y": ["seven"]}


def test_a_class_in_a_tar_may_be_a_float(tmp_path):
    members = [("a.cls", b"3.0"), ("b.cls", b"1.2e+01\n")]
    found = read_fields(tmp_path, saved(tmp_path, "a.tar", tar_bytes(members)), {"cls": {}})
    assert repr(found["cls"]) == "[3, 12]"
    with pytest.raises(DataError, match=r"a\.cls cannot be decoded"):
        read_fields(tmp_path, saved(tmp_path, "a.tar", tar_bytes([("a.cls", b"3.5")])))
