"""RETURNN's recorded orders, batches, chunks and concatenations."""

import warnings

import numpy as np
import pytest

import seqfeed
from support.jobs import ids, needs_shared, read_epoch, reference, rows, write_job, write_jsonl
from support.recorded import compare, recorded

pytestmark = needs_shared
ORDERS = {"default": "stored", "random": "shuffle"} | {
    n: n for n in ("reverse", "sorted", "sorted_reverse")
}
NOT_OFFERED = "an order that we do not offer"
BANDS = "fault: a partition or shard of a sorted order is one band of lengths"
OPTIONS = (
    "partition_epoch",
    "repeat_epoch",
    "random_seed_offset",
    "fixed_random_seed",
    "shard_index",
)


def name_of(case):
    return " ".join(
        [case["seq_ordering"], *(f"{key}={case[key]}" for key in OPTIONS if key in case)]
    )


def job_of(folder, case, lengths=None, tags=None, batch=None, source=None, **keys):
    lengths = lengths or recorded("returnn_order")["lengths"]
    tags = tags or [f"seq-{n}" for n in range(len(lengths))]
    records = [{"tag": tag, "data": [1] * n} for tag, n in zip(tags, lengths, strict=True)]
    source = {"files": write_jsonl(folder / "a.jsonl", records), "key": "tag", **(source or {})}
    source |= {"repeat": case["repeat_epoch"]} if "repeat_epoch" in case else {}
    keys = {
        "order": ORDERS.get(case["seq_ordering"]),
        "partition_epoch": case.get("partition_epoch", 1),
    } | keys
    batch = batch or {"max_rows": 2, "window": 6, "sort": False, "shuffle": False}
    return write_job(folder, sources={"a": source}, batch=batch, **keys)


def epochs(job, count):
    with reference(job) as loader:
        return {str(epoch + 1): ids(loader) for epoch in range(count)}


def test_deterministic_orders(tmp_path):
    variants = ["", " partition_epoch=3", " partition_epoch=5", " repeat_epoch=2"]
    left_out = {f"default_every_n:4{each}": NOT_OFFERED for each in variants}
    for order in ("sorted", "sorted_reverse"):
        left_out |= {order + each: BANDS for each in variants[1:3]}
        left_out[order + variants[3]] = (
            "we sort the whole epoch, and RETURNN plays one sorted pass twice"
        )

    def check(case):
        assert epochs(job_of(tmp_path, case), len(case["epochs"])) == case["epochs"]

    compare(recorded("returnn_order")["deterministic"], name_of, left_out, check)


def test_sharding_is_left_out_and_each_rank_gets_every_length(tmp_path):
    assert {name_of(case): BANDS for case in recorded("returnn_order")["sharding"]} == {
        f"sorted partition_epoch=2 shard_index={n}": BANDS for n in range(3)
    }
    job = job_of(tmp_path, {"seq_ordering": "sorted"}, batch={"max_rows": 1})
    for rank in range(3):
        lengths = [batch["data"].size for batch in read_epoch(job, rank=rank, world_size=3)]
        assert lengths[0] <= 3 < 10 <= lengths[-1]


def test_a_list_of_keys_to_keep(tmp_path):
    why = "fault: RETURNN filters after partitioning, which gives uneven or empty epochs"

    def check(case):
        (tmp_path / "keep").write_text("".join(f"seq-{n}\n" for n in case["filter_indices"]))
        assert epochs(job_of(tmp_path, case, source={"keep_keys": "keep"}), 1) == case["epochs"]

    left_out = {f"default partition_epoch={n}": why for n in (3, 6)}
    compare(recorded("returnn_order")["seq_list_filter"], name_of, left_out, check)


def test_unique_keys(tmp_path):
    data = recorded("returnn_order")["unique_seq_tags"]
    why = "we keep each key's first example as stored, so that the set does not depend on the order"

    def check(case):
        job = job_of(tmp_path, case, data["lengths"], data["tags"], source={"unique_keys": True})
        assert ids(read_epoch(job)) == case["order"]

    compare(data["cases"], name_of, {"sorted": why, "reverse": why}, check)


def test_the_structure_of_random_orders(tmp_path):
    data = recorded("returnn_order")
    repeating = "an order that repeats from pass to pass, which we do not offer"
    left_out = {
        "random fixed_random_seed=5": repeating,
        "random:2": repeating,
        "laplace:4 fixed_random_seed=5": repeating,
        "laplace:4:2": repeating,
        "laplace:4 partition_epoch=2": "RETURNN partitions the bins; we form bins in each epoch",
        "laplace:1": 'one bin is order = "sorted"',
        "random_sample": NOT_OFFERED,
    } | {f"sort_bin_shuffle{each}": NOT_OFFERED for each in ("", ":4", ":.5", "_x2:4", "_x2:.5")}

    def check(case):
        structure, keys = case["structure"], {"seed": case.get("random_seed_offset", 0)}
        if case["seq_ordering"].startswith("laplace"):
            bins = case["seq_ordering"].partition(":")[2] or "2"
            keys |= {
                "order": "laplace",
                "laplace_bin": int(bins[1:]) if bins[0] == "." else 23 // int(bins),
            }
        orders = list(epochs(job_of(tmp_path, case, **keys), 4).values())
        assert [n + 1 for n, each in enumerate(orders) if each == orders[0]] == structure[
            "epochs_equal_to_epoch_1"
        ]
        assert np.array_equal(
            np.sort(np.concatenate(orders).reshape(-1, 23)),
            [range(23)] * (sum(map(len, orders)) // 23),
        )
        lengths = iter(data["lengths"][n] for n in orders[0])
        for size, direction in zip(
            structure.get("bin_sizes", []), structure.get("bin_directions", []), strict=True
        ):
            own = [next(lengths) for _ in range(size)]
            assert own == sorted(own, reverse=direction == "desc")

    compare(data["random"], name_of, left_out, check)


def test_an_order_asked_of_a_wrapper(tmp_path):
    data = recorded("returnn_order")
    (tmp_path / "same.py").write_text("def same(example, context):\n    return example\n")
    write_jsonl(tmp_path / "side.jsonl", [{"tag": f"seq-{n}", "n": n} for n in reversed(range(23))])
    join = {"join": [{"files": "side.jsonl", "key": "tag"}]}
    job = job_of(
        tmp_path, {"seq_ordering": "default"}, source=join, transform=[{"call": "same:same"}]
    )
    with seqfeed.local(job, workers=2, order="sorted_reverse") as loader:
        got = ids(loader)
    ignored = "fault: RETURNN accepts the request and ignores it"
    left_out = {
        "MetaDataset, control dataset in default order, sorted_reverse assigned on the wrapper": (
            ignored
        ),
        "MetaDataset, control dataset, partition_epoch=3 on the wrapper": ignored,
        "PostprocessingDataset, sorted_reverse in the constructor": "RETURNN refuses it",
        "PostprocessingDataset, sorted_reverse assigned afterwards": ignored,
        "MultiProcDataset, 2 workers, sorted_reverse assigned afterwards": ignored,
        "PostprocessingDataset with streaming LaplaceOrdering, 5 per bin, over default order": (
            "its bins have a fixed size; ours are those of seq_ordering laplace:.5"
        ),
    }

    def check(case):
        assert got == (
            case["result"]["order"] if isinstance(case["result"], dict) else case["result"]
        )

    compare(data["wrappers"], lambda case: case["case"], left_out, check)


def test_batching(tmp_path):
    def check(case):
        limits = {"max_tokens": case["batch_size"], "max_rows": case["max_seqs"]}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*over the batch limit")
            batches = read_epoch(
                job_of(tmp_path, case, batch={k: v for k, v in limits.items() if v})
            )
        assert [batch.ids.tolist() for batch in batches] == case["batches"]

    compare(recorded("returnn_order")["batching"], name_of, {}, check)


def test_chunking_without_the_chunks_that_lie_inside_the_one_before(tmp_path):
    def check(case):
        # A second example, so that the epoch is not empty when the first gives no chunk.
        files = write_jsonl(
            tmp_path / "a.jsonl", [{"x": list(range(n))} for n in (case["length"], 4)]
        )
        chunk = {
            "field": "x",
            "length": case["size"],
            "hop": case["step"],
            "min_length": max(case["min_chunk_size"], 1),
        }
        (batch,) = read_epoch(
            write_job(
                tmp_path, sources={"a": {"files": files}}, chunk=chunk, batch={"max_rows": 99}
            )
        )
        expected = case["chunks_start_end"]
        expected = [
            each for n, each in enumerate(expected) if n == 0 or each[1] > expected[n - 1][1]
        ]
        assert [
            [row[0], row[-1] + 1] for row in rows([batch], "x")[: (batch.ids == 0).sum()]
        ] == expected

    compare(recorded("returnn_order")["chunking"], str, {}, check)


def concat_job(folder, case):
    options, parts = case["options"], recorded("returnn_concat")["inputs"][case["input"]]
    (folder / "groups").write_text("\n".join(case["seq_list"]))
    fields, rules = {name: {} for name in parts["a"]}, {}
    for name, label in options.get("remove_in_between_postfix", {}).items():
        rules.setdefault(name, {})["strip_last"] = label
    for name, multiple in options.get("repeat_in_between_last_frame_up_to_multiple_of", {}).items():
        rules.setdefault(name, {})["multiple_of"] = multiple
    for name, (follower, stride) in options.get(
        "pad_narrow_data_to_multiple_of_target_len", {}
    ).items():
        fields[follower] = {"follows": name, "stride": stride, "max_mismatch": 9}
    files = write_jsonl(folder / "a.jsonl", [{"tag": tag, **part} for tag, part in parts.items()])
    return write_job(
        folder,
        order=ORDERS[options.get("seq_ordering", "default")],
        sort_by=["data"],
        fields=fields,
        sources={"a": {"files": files, "key": "tag"}},
        concat={
            "groups": "groups",
            "delimiter": options.get("seq_tag_delim", ";"),
            "fields": rules,
        },
        batch={"max_rows": 1, "window": 2},
    )


def test_concatenation(tmp_path):
    left_out = {
        "pad_narrow_against_key_that_loses_postfix": "fault: it counts a label that was removed",
        "sorted_ignores_padding": "fault: it sorts on lengths from before the edits",
    }

    def check(case):
        if "error" in case:
            with pytest.raises(
                seqfeed.Error, match=r"does not end in 9|no key 'zz'|'nope', which is no"
            ):
                read_epoch(concat_job(tmp_path, case))
            return
        got = [
            {"tag": batch.example_keys[0]}
            | {name: array[0].tolist() for name, array in batch.items()}
            for batch in read_epoch(concat_job(tmp_path, case))
        ]
        expected = case["output"]
        if "pad_narrow_data_to_multiple_of_target_len" in case["options"]:
            # RETURNN leaves a row's last part out of line with its labels. We mend every part.
            for row in expected:
                row["data"] = (row["data"] + row["data"][-1:] * 9)[: 3 * len(row["align"])]
        assert got == expected

    compare(recorded("returnn_concat")["cases"], lambda case: case["name"], left_out, check)
