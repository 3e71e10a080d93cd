"""Conversations, preference pairs, documents and token files."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqfeed import JobError
from support.chat import dialogue, shown, write_tokenizer
from support.first_jobs import init, sentences, write_lines
from support.jobs import write_jsonl
from support.token_files import END, documents, flat, mds_bytes, write_megatron

EN = sentences("en")
TURNS = dialogue("Who?", "Me.")
SHAREGPT = [{"from": "human", "value": "Who?"}, {"from": "gpt", "value": "Me."}]
ASKED = "<|start|>user\nWho?<|end|>\n<|start|>assistant\n"
SYSTEM = "<|start|>system\nBe brief.<|end|>\n"


def chat_init(record, **options):
    return init(write_jsonl("a.jsonl", [record]), "--tokenizer", write_tokenizer(".", **options))


@pytest.mark.parametrize(
    ("record", "before"),
    [
        ({"messages": TURNS, "id": 7}, ""),
        ({"Dialog": TURNS}, ""),
        ({"messages": json.dumps(TURNS)}, ""),
        ({"messages": TURNS, "prompt": "Who?", "answer": "Me."}, ""),
        ({"conversations": SHAREGPT}, ""),
        ({"conversations": SHAREGPT, "system": "Be brief."}, SYSTEM),
        ({"instruction": "Who?", "output": "Me."}, ""),
        ({"Question": "Who?", "Response": "Me.", "system_prompt": "Be brief."}, SYSTEM),
        ({"prompt": TURNS[:1], "completion": TURNS[1:]}, ""),
        ({"prompt": TURNS[:1], "answer": "Me."}, ""),
    ],
)
def test_each_form_of_a_conversation_trains_on_its_answer(record, before):
    assert shown(chat_init(record).path) == [f"{before}{ASKED}⟦Me.<|end|>⟧\n"]


def test_an_input_follows_its_instruction_even_if_the_sample_shows_none(monkeypatch):
    monkeypatch.setattr("seqfeed_service.init.sample.SAMPLE_BYTES", 200)
    records = [{"instruction": "Add.", "input": own, "output": "3"} for own in [""] * 9 + ["1 2"]]
    job = init(write_jsonl("a.jsonl", records), "--tokenizer", write_tokenizer("."))
    asked = [row.partition("<|end|>")[0].removeprefix("<|start|>user\n") for row in shown(job.path)]
    assert asked == ["Add.\n\n"] * 9 + ["Add.\n\n1 2"]


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": SHAREGPT[:1], "chosen": SHAREGPT[1], "rejected": "You."},
        {"prompt": "Who?", "chosen": TURNS, "rejected": dialogue("Who?", "You.")},
        {"prompt": "Who?", "chosen": "Me.", "rejected": "You."},
    ],
)
def test_each_form_of_a_preference_pair(record):
    job = chat_init(record)
    assert shown(job.path, "chosen") == [f"{ASKED}⟦Me.<|end|>⟧\n"]
    assert shown(job.path, "rejected") == [f"{ASKED}⟦You.<|end|>⟧\n"]


def test_a_tokenizer_without_a_template_is_told_of():
    job = chat_init({"question": "Who?", "answer": "Me."}, template=None)
    assert shown(job.path) == ["Who?\n⟦Me.</s>⟧"]
    assert "The tokenizer has no chat template" in job.told


def test_sources_may_hold_their_conversations_differently():
    write_jsonl("a.jsonl", [{"messages": TURNS, "label": False}])
    write_jsonl("b.jsonl", [{"instruction": "Who?", "output": "Me."}])
    job = init("*.jsonl", "--tokenizer", write_tokenizer("."))
    assert len(job.rows("input_ids")) == 2
    assert "add where = { label = true }" in job.told


def test_documents_are_packed_and_blank_lines_dropped():
    job = init(write_lines("a.txt", [line for text in EN for line in (text, "")]))
    assert job.documents() == sorted(list(text.encode()) for text in EN)
    assert "No --tokenizer was given" in job.told


def test_the_text_of_documents_is_told_from_their_other_columns():
    columns = {"title": EN[::-1], "source": ["web"] * 40, "Text": EN}
    pq.write_table(pa.table(columns), "a.parquet")
    assert init("a.parquet").documents() == sorted(list(text.encode()) for text in EN)


ROWS = documents(50)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "int64"])
@pytest.mark.parametrize("header", [b"", (20240520).to_bytes(4, "little").ljust(1024, b"\0")])
def test_the_type_of_raw_ids_is_found(dtype, header):
    Path("a.bin").write_bytes(header + flat(ROWS, dtype).tobytes())
    job = init("a.bin")
    assert job.documents(END) == [row[:-1] for row in ROWS]
    assert f"Read as {dtype}" in job.told
    assert "add document_end" in job.told


@pytest.mark.parametrize("named", ["data", "data.idx", "data.bin", "data.*", "."])
def test_megatrons_files_by_any_of_their_names(named):
    write_megatron(".", ROWS)
    assert init(named).documents(END) == [row[:-1] for row in ROWS]


def test_a_mosaicml_folder():
    content = mds_bytes({"text": ("str", None)}, [[text.encode()] for text in EN])
    shard = {"format": "mds", "raw_data": {"basename": "0.mds", "bytes": len(content)}}
    write_lines("set/index.json", [json.dumps({"shards": [shard | {"zip_data": None}]})])
    Path("set/0.mds").write_bytes(content)
    assert init("set").documents() == sorted(list(text.encode()) for text in EN)


@pytest.mark.parametrize("end", [[], [258]])
def test_documents_of_ids_end_in_just_one_eos(end):
    write_megatron(".", [[*text.encode(), *end] for text in EN])
    job = init("data.idx", "--tokenizer", "bytes")
    assert job.documents() == sorted(list(text.encode()) for text in EN)


def test_a_flat_files_documents_end_at_the_tokenizers_eos():
    np.save("a.npy", flat([[*text.encode(), 258] for text in EN]))
    job = init("a.npy", "--tokenizer", "bytes")
    assert job.source["document_end"] == 258
    assert job.documents() == sorted(list(text.encode()) for text in EN)


def test_finished_rows_are_not_packed():
    np.save("a.npy", rows := np.arange(60).reshape(6, 10))
    assert init("a.npy").rows("input_ids") == rows.tolist()
    records = [{"input_ids": row, "labels": [-100, *row[1:]]} for row in ROWS]
    job = init(write_jsonl("a.jsonl", records), out="labels.toml")
    assert job.rows("labels") == [each["labels"] for each in records]


def test_ids_mix_with_text_only_under_a_named_tokenizer():
    files = write_megatron(".", [[*text.encode(), 258] for text in EN]), write_lines("b.txt", EN)
    with pytest.raises(JobError, match="name the tokenizer that made those ids"):
        init(*files)
    assert len(init(*files, "--tokenizer", "bytes").documents()) == 80
