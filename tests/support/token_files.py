"""Small writers of token files. test_real_token_files.py holds them against the real ones."""

import json
import struct
from pathlib import Path

import numpy as np

END = 9999


def documents(count, seed=0, longest=40):
    """Each ends in END, and starts with its own number."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, longest, count).tolist()
    return [[n, *rng.integers(0, END, size).tolist(), END] for n, size in enumerate(lengths)]


def megatron_index(lengths, firsts=None, dtype="uint16"):
    code = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}[dtype]
    lengths = np.array(lengths, "<i4")
    offsets = (lengths.cumsum(dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    firsts = np.array(range(len(lengths) + 1) if firsts is None else firsts, "<i8")
    head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), len(firsts))
    return head + lengths.tobytes() + offsets.tobytes() + firsts.tobytes()


def flat(rows, dtype="uint16"):
    return np.array([id_ for row in rows for id_ in row], dtype)


def write_megatron(folder, rows, name="data", dtype="uint16", firsts=None):
    Path(folder, f"{name}.bin").write_bytes(flat(rows, dtype).tobytes())
    (path := Path(folder, f"{name}.idx")).write_bytes(
        megatron_index(list(map(len, rows)), firsts, dtype)
    )
    return path


def write_kind(folder, kind, rows, name="data"):
    """A source's keys for these documents."""
    if kind == "megatron":
        return {"files": str(write_megatron(folder, rows, name))}
    path = Path(folder, f"{name}.{'npy' if kind == 'npy' else 'tok'}")
    if kind == "npy":
        np.save(path, flat(rows, "int32"))
        return {"files": str(path), "document_end": END}
    path.write_bytes(b"?" * 7 + flat(rows).tobytes())
    keys = {"format": "tokens", "token_dtype": "uint16", "token_offset": 7, "document_end": END}
    return {"files": str(path), **keys}


def mds_bytes(columns, samples):
    """`columns` gives each name its encoding and fixed size. A sample is a list of bytes."""
    table = {"column_names": list(columns)}
    table["column_encodings"], table["column_sizes"] = zip(*columns.values(), strict=True)
    config = json.dumps(table).encode()

    def joined(values):
        pairs = zip(values, table["column_sizes"], strict=True)
        return np.array([len(v) for v, size in pairs if size is None], "<u4").tobytes() + b"".join(
            values
        )

    encoded = list(map(joined, samples))
    offsets = np.cumsum([4 * len(samples) + 8 + len(config), *map(len, encoded)]).astype("<u4")
    return struct.pack("<I", len(samples)) + offsets.tobytes() + config + b"".join(encoded)
