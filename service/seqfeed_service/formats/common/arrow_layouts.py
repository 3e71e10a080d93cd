"""Turns Arrow's special layouts into the plain ones that mean the same.

Most of Arrow's functions, `take` among them, know nothing of views or run-end encoding. A tensor
is stored as a flat list, with its shape in its type.
"""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types


def plain(array: pa.Array) -> pa.Array:
    """Return the array with plain layouts at every depth. One that has them is not copied."""
    kind = array.type
    if not _is_special(kind):
        return array
    if types.is_string_view(kind):
        return array.cast(pa.large_string())
    if types.is_binary_view(kind):
        return array.cast(pa.large_binary())
    if types.is_run_end_encoded(kind):
        indices = np.arange(array.offset, array.offset + len(array))
        runs = np.searchsorted(array.run_ends.to_numpy(), indices, "right")
        first = array.find_physical_offset()
        return plain(array.values.slice(first, array.find_physical_length())).take(runs - first)
    if types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(array.indices, plain(array.dictionary))
    if isinstance(kind, pa.FixedShapeTensorType):
        return _nested(array)
    if types.is_struct(kind):
        children = [plain(array.field(number)) for number in range(kind.num_fields)]
        names = [field.name for field in kind]
        return pa.StructArray.from_arrays(children, names, mask=array.is_null())
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, plain(array.flatten()), mask=array.is_null())


def _is_special(kind: pa.DataType) -> bool:
    holders = (types.is_dictionary, types.is_list, types.is_large_list, types.is_fixed_size_list)
    if any(check(kind) for check in holders):
        return _is_special(kind.value_type)
    if types.is_struct(kind):
        return any(_is_special(field.type) for field in kind)
    if isinstance(kind, pa.FixedShapeTensorType):
        # pyarrow writes the inverse of the permutation that the standard asks for. Where the two
        # differ, no one can tell the axes' order, so the type stays, and a field refuses it.
        order = kind.permutation or []
        return all(order[axis] == index for index, axis in enumerate(order))
    checks = (
        *(types.is_string_view, types.is_binary_view),
        *(types.is_list_view, types.is_large_list_view, types.is_run_end_encoded),
    )
    return any(check(kind) for check in checks)


def _nested(tensors: pa.Array) -> pa.Array:
    """Return the tensors as lists within lists, with the axes in their logical order."""
    shape, storage = tensors.type.shape, tensors.storage
    size = math.prod(shape)
    items = storage.values.slice(storage.offset * size, len(storage) * size)
    if order := tensors.type.permutation:
        within = np.arange(size).reshape(shape).transpose(order).ravel()
        items = items.take((np.arange(len(storage))[:, None] * size + within).ravel())
        shape = [shape[axis] for axis in order]
    for axis in reversed(range(len(shape))):
        offsets = np.arange(len(storage) * math.prod(shape[:axis]) + 1) * shape[axis]
        mask = None if axis else storage.is_null()
        items = pa.LargeListArray.from_arrays(offsets, items, mask=mask)
    return items
