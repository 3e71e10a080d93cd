"""The mask stays on its tokens through every stage, and on every route.

Only answers hold capital letters here, so a row's own tokens show what its mask must be.
"""

import copy
import json
import pickle
import random
import tomllib

import numpy as np
import pytest
from tokenizers import Tokenizer

import seqfeed
from seqfeed import DataError
from support.chat import chat_job, dialogue, shown
from support.containers import saved
from support.jobs import ids, read_epoch, reference, snapshot, write_job, write_jsonl
from support.processes import run_seqfeed
from support.streaming import small_blocks, take
from support.token_files import write_megatron

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.content }}{{ '<E>' if m.role == 'assistant' else '<e>' }}"
    "{% endfor %}"
)
FUNCTIONS = """
MASK = "input_ids.loss_mask"

def same(example, context):
    return example

def ends_off(example, context):
    return {name: example[name][:-1] for name in ("input_ids", MASK)}

def head(example, context):
    return {name: example[name][:6] for name in ("input_ids", MASK)}

def careless(example, context):
    return example | {"input_ids": example["input_ids"][1:]}

def counts(rows):
    return {"trained": [int(row[MASK].sum()) for row in rows]}
"""
PACK = {"field": "input_ids", "length": 32}
STAGES = {
    "sorted": {},
    "shapes": {"batch": {"max_tokens": 300, "shapes": [30, 75], "window": 30}},
    "pack": {"pack": PACK},
    "whole": {"pack": PACK | {"split": False}},
    "overlap": {"pack": PACK | {"overlap": 3}},
    "full steps": {"pack": PACK | {"full_steps": True}},
    "chunk": {"chunk": {"field": "input_ids", "length": 7, "hop": 5}},
    "concat": {"concat": {"max_segments": 3, "fields": {"input_ids": {"separator": "<e>"}}}},
    "concat and pack": {"concat": {}, "pack": PACK},
    "example transform": {"transform": [{"call": "own:ends_off"}], "pack": PACK},
    "row transform": {"transform": [{"call": "own:same", "stage": "row"}], "pack": PACK},
}


def conversations(count=60):
    rng = random.Random(0)
    sizes = ([rng.randint(1, 9) for _ in range(rng.choice([2, 4, 5]))] for _ in range(count))
    return [dialogue(*("qA"[n % 2] * size for n, size in enumerate(own))) for own in sizes]


def job_of(folder, field=None, source=None, records=None, **keys):
    saved(folder, "own.py", FUNCTIONS)
    keys = {"order": "shuffle", "batch": {"max_rows": 3, "window": 25}} | keys
    return chat_job(folder, records or conversations(), TEMPLATE, field, source, **keys)


def check(folder, steps, trained="A <E>"):
    """`steps` has each rank's batch of each step."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    wanted, checked = list(map(tokenizer.token_to_id, trained.split())), 0
    for batches in steps:
        labels = [batch.labels("input_ids") for batch in batches]
        count = sum(int((each != -100).sum()) for each in labels)
        for batch, own in zip(batches, labels, strict=True):
            right = np.isin(batch["input_ids"], wanted) & batch.mask("input_ids")
            right[:, 1:] &= batch.positions("input_ids")[:, 1:] > 0
            assert np.array_equal(
                own, np.where(right & (not batch.filler), batch["input_ids"], -100)
            )
            scale = len(batches) / count if count and not batch.filler else 0
            assert batch.loss_scale("input_ids") == scale
            assert list(batch) == list(batch.lengths) == list(batch.step_tokens) == ["input_ids"]
        checked += count
    assert checked


@pytest.mark.long
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("streaming", [False, True], ids=["prepared", "streaming"])
@pytest.mark.parametrize("field", [{}, {"max_length": 20, "too_long": "crop"}], ids=["", "crop"])
def test_labels_and_loss_scale(tmp_path, stage, streaming, field):
    job = job_of(tmp_path, field, {"streaming": streaming}, **STAGES[stage])
    with small_blocks():
        ranks = [read_epoch(job, rank=rank, world_size=3) for rank in range(3)]
    check(tmp_path, zip(*ranks, strict=True))


def test_a_service_gives_the_same_labels_through_a_resume_and_new_weights(tmp_path):
    source = {"files": "chat.jsonl", "weight": 1}
    job = job_of(tmp_path, sources={"a": source, "b": source | {"streaming": True}}, pack=PACK)

    def seen(loader):
        head = take(loader, 5)
        loader.set_weights({"a": 3})
        loader.load_state_dict(loader.state_dict())
        batches = head + take(loader, 40)
        check(tmp_path, ([batch] for batch in batches))
        return [(snapshot(batch), batch.labels("input_ids").tolist()) for batch in batches]

    with reference(job) as here, seqfeed.local(job, workers=2) as there:
        assert seen(there) == seen(here)


def test_a_copy_of_a_batch_keeps_its_mask(tmp_path):
    batch = read_epoch(job_of(tmp_path, pack=PACK))[3]
    check(tmp_path, [[copy.deepcopy(batch)], [pickle.loads(pickle.dumps(batch))]])


@pytest.mark.parametrize("keys", [{}, {"transform": [{"call": "own:same"}]}], ids=str)
def test_plain_text_and_token_files_that_are_mixed_in_are_trained_whole(tmp_path, keys):
    job_of(tmp_path)
    id_ = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).token_to_id("T")
    text = write_jsonl(tmp_path / "text.jsonl", [{"text": "T" * n} for n in range(30)])
    tokens = write_megatron(tmp_path, [[id_] * n for n in range(1, 30)]).name
    sources = {"chat": {"files": "chat.jsonl"}}
    for name, files in (("text", text), ("tokens", tokens)):
        sources[name] = {"files": files, "fields": {"input_ids": {"column": name}}}
    batches = read_epoch(job_of(tmp_path, sources=sources, pack=PACK, **keys))
    check(tmp_path, ([batch] for batch in batches), "A <E> T </s>")


@pytest.mark.long
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("field", "keys"),
    [
        ({"max_length": 6, "too_long": "crop"}, {}),
        ({"max_length": 7, "too_long": "crop", "eos": True}, {}),
        ({}, {"transform": [{"call": "own:head"}]}),
    ],
    ids=["crop", "crop that keeps eos", "transform"],
)
def test_an_example_with_nothing_left_to_train_on_is_dropped(tmp_path, field, keys, streaming):
    records = [dialogue("q", "AAAA"), dialogue("qq", "A"), dialogue("qqq", "A"), dialogue("q")]
    job = job_of(tmp_path, field, {"streaming": streaming}, records, order="stored", **keys)
    with pytest.warns(UserWarning, match="conversations are dropped, since field 'input_ids'"):
        found = [each.removesuffix("</s>").removesuffix("⟧") for each in shown(job)]
    assert found == ["<s>q<e><s>⟦AA", "<s>qq<e><s>⟦A"]
    report = json.loads(run_seqfeed("inspect", job, "--json").stdout)["sources"]["chat"]
    dropped = report["dropped"] | (
        {} if streaming and not keys else report["in_windows"]["dropped"]
    )
    assert sum(dropped.values()) == 2


def test_lines_of_groups_keep_their_masks(tmp_path):
    records = [{"messages": each, "key": n} for n, each in enumerate(conversations(4))]
    concat = {"groups": saved(tmp_path, "groups.txt", "0;1\n3;2;1\n").name}
    check(tmp_path, [read_epoch(job_of(tmp_path, None, {"key": "key"}, records, concat=concat))])


@pytest.mark.parametrize("stage", ["example", "row"])
def test_a_function_that_changes_the_length_must_change_the_mask_too(tmp_path, stage):
    job = job_of(tmp_path, transform=[{"call": "own:careless", "stage": stage}])
    with pytest.raises(DataError, match=r"input_ids\.loss_mask"):
        read_epoch(job)


def test_a_collate_function_gets_the_mask(tmp_path):
    batch = {"max_rows": 2, "collate": "own:counts"}
    (found,) = read_epoch(job_of(tmp_path, records=[dialogue("q", "AAA")], batch=batch))
    assert dict(found) == {"trained": [4]}


def test_a_preference_pair_is_two_fields_that_stay_together(tmp_path):
    records = [
        {"prompt": dialogue("q", "A", "q"), "chosen": "B" * n, "rejected": "C" * (9 - n)}
        for n in range(9)
    ]
    own = {"tokenizer": "tokenizer.json", "train_on": "last", "max_length": 21}
    fields = {
        n: own | {"chat": ["prompt", {"assistant": f"{{{n}}}"}]} for n in ("chosen", "rejected")
    }
    job = job_of(tmp_path, records=records, fields=fields)
    assert sorted(ids(read_epoch(job))) == [0, 1, 2, 3, 4, 5, 6, 7, 8]
    prompt = "<s>q<e><s>A<E><s>q<e><s>"
    assert shown(job, "chosen") == [f"{prompt}⟦{'B' * n}<E>⟧" for n in range(9)]
    assert shown(job, "rejected") == [f"{prompt}⟦{'C' * (9 - n)}<E>⟧" for n in range(9)]


@pytest.mark.long
def test_peek_shows_what_is_trained_and_inspect_its_share(tmp_path):
    job = job_of(tmp_path, records=[dialogue("qq", "AAAA")])
    peeked = run_seqfeed("peek", job).stdout
    assert "<s>qq<e><s>⟦AAAA<E>⟧" in peeked
    assert "50.0% of the tokens ⟦trained⟧" in peeked
    inspected = run_seqfeed("inspect", job).stdout
    assert "trained  input_ids 50.0% of tokens" in inspected
    assert "loss_mask" not in peeked + inspected
    assert run_seqfeed("cat", job).stdout == "<s>qq<e><s>AAAA<E>\n"


def test_a_source_is_removed_at_once(tmp_path):
    source = {"files": "chat.jsonl", "weight": 1}
    with reference(job_of(tmp_path, sources={"a": source, "b": source}, pack=PACK)) as loader:
        take(loader, 3)
        state = loader.state_dict()
    keys = tomllib.loads((tmp_path / "train.toml").read_text())
    job = write_job(tmp_path, "later", **keys | {"sources": {"a": source}})
    with reference(job) as loader:
        loader.load_state_dict(state, "now")
        check(tmp_path, ([batch] for batch in take(loader, 9)))
