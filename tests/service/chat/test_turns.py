"""Conversations as they are published give the same turns, and broken ones are bad records."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqfeed import DataError, JobError, StateError
from support.chat import CHATML, chat_job, dialogue, shown
from support.containers import saved
from support.jobs import read_epoch, reference, snapshots

TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{% if 'tool_calls' in m %}{{ m.tool_calls | map(attribute='function') | list | tojson }}"
    "{% endif %}<e>{% endfor %}"
)
CALL = {"name": "f", "arguments": {"ü": 1}}
AS_TEXT = CALL | {"arguments": json.dumps(CALL["arguments"])}
WITH_TOOLS = f'[{{"name": "f"}}]u:Q<e>a:⟦[{json.dumps(CALL, ensure_ascii=False)}]<e>⟧t:R<e>a:⟦A<e>⟧'
PAIR = ["u:Q<e>a:⟦A<e>⟧"]


def openai(**call):
    turns = dialogue("Q", "A")
    return [turns[0], {"role": "assistant", **call}, {"role": "tool", "content": "R"}, turns[1]]


def sharegpt(*pairs):
    return [{"from": role, "value": text} for role, text in pairs]


@pytest.mark.parametrize(
    ("record", "chat"),
    [
        ({"c": sharegpt(("human", "Q"), ("gpt", "A"))}, "c"),
        ({"c": sharegpt(("User", "Q"), ("Assistant ", "A"))}, "C"),
        ({"c": json.dumps(dialogue("Q", "A"))}, "c"),
        ({"c": {"role": ["user", "assistant"], "content": ["Q", "A"]}}, "c"),
        ({"c": dialogue([{"type": "text", "text": "Q"}], "A")}, "c"),
        ({"x": {"c": dialogue("Q", "A")}}, "x.c"),
        ({"c": dialogue("Q"), "chosen": sharegpt(("gpt", "A"))[0]}, ["c", "chosen"]),
        ({"c": dialogue("Q"), "x": {"a": "A"}}, ["c", {"assistant": "{x.a}"}]),
        (
            {"s": "", "q": "Q", "input": None, "a": "A"},
            [{"system": "{s}"}, {"user": "{q}{input}"}, {"assistant": "{a}"}],
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_every_form_gives_the_same_turns(tmp_path, record, chat, kind):
    if kind == "parquet" and "'type'" in str(record):
        record = {"c": dialogue(*([{"type": "text", "text": text}] for text in "QA"))}
    job = chat_job(tmp_path, [record], TEMPLATE, {"chat": chat}, {"files": f"chat.{kind}"})
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist([record]), tmp_path / "chat.parquet")
    assert shown(job) == PAIR


def test_a_columns_text_is_never_taken_for_a_pattern(tmp_path):
    chat = [{"user": "{{{q}}} {n}"}, {"assistant": "{a}"}]
    job = chat_job(tmp_path, [{"q": "{a}", "n": 7, "a": "{{ 1 }}"}], TEMPLATE, {"chat": chat})
    assert shown(job) == ["u:{{a}} 7<e>a:⟦{{ 1 }}<e>⟧"]


@pytest.mark.parametrize(
    "turns",
    [
        openai(tool_calls=[{"type": "function", "function": CALL}]),
        openai(content=None, tool_calls=[{"id": "1", "function": AS_TEXT}]),
        openai(content="", tool_calls=json.dumps([CALL])),
        openai(function_call=AS_TEXT),
        sharegpt(
            ("human", "Q"), ("function_call", json.dumps(CALL)), ("observation", "R"), ("gpt", "A")
        ),
    ],
)
@pytest.mark.parametrize("tools", [[{"name": "f"}], '[{"name": "f"}]'])
def test_tool_calls(tmp_path, turns, tools):
    records = [{"messages": turns, "tools": tools}, {"messages": dialogue("Q", "A"), "tools": "[]"}]
    assert shown(chat_job(tmp_path, records, TEMPLATE, {"tools": "tools"})) == [WITH_TOOLS, *PAIR]


def test_the_keys_that_parquet_adds_to_every_object_are_not_written(tmp_path):
    other = {"name": "g", "arguments": {"other": 2}}
    conversations = [openai(tool_calls=[{"function": call}]) for call in (CALL, other)]
    table = pa.table({"messages": conversations, "tools": [[{"name": "f"}], [{"more": 1}]]})
    pq.write_table(table, tmp_path / "a.parquet")
    job = chat_job(tmp_path, [], TEMPLATE, {"tools": "tools"}, {"files": "a.parquet"})
    assert shown(job)[0] == WITH_TOOLS


def test_tools_and_calls_get_the_form_that_the_template_needs(tmp_path):
    template = (
        "{% for t in tools or [] %}{{ t.function.description }}{% endfor %}{% for m in messages %}"
        "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.arguments + '' }}{% endfor %}<e>"
        "{% endfor %}"
    )
    record = {"messages": openai(tool_calls=[CALL]), "tools": [{"name": "f", "description": "D"}]}
    job = chat_job(tmp_path, [record], template, {"tools": "tools"})
    assert shown(job) == ['DQ<e>⟦{"ü": 1}<e>⟧R<e>⟦A<e>⟧']


def test_what_a_template_leaves_out_is_counted(tmp_path):
    template = (
        "{% for m in messages if m.role in ('user', 'assistant') and m.content != 'skip' %}"
        "{{ m.content }}<e>{% endfor %}"
    )
    system = [{"role": "system", "content": "S"}, *dialogue("Q", "skip", "Q", "A")]
    records = [{"messages": openai(tool_calls=[CALL]), "t": [{"name": "f"}]}, system, system]
    with pytest.warns(UserWarning, match="leaves out") as warned:
        read_epoch(chat_job(tmp_path, records, template, {"tools": "t"}))
    found = {str(each.message).split("leaves out the ")[1].split(" conv")[0] for each in warned}
    once = {f"{part} of 1" for part in ("tools", "tool calls", "tool results")}
    assert found == {*once, "system turns of 2", "answers of 2"}


def test_a_result_that_the_template_writes_within_an_answer_is_never_trained(tmp_path):
    template = (
        "{% for m in messages %}{% if m.role != 'tool' %}{{ m.content }}"
        "{{ m.tool_calls[0].function.arguments ~ loop.nextitem.content if m.tool_calls }}<e>"
        "{% endif %}{% endfor %}"
    )
    with pytest.raises(DataError, match=r"line 2: .*tool results within an answer; .*generation"):
        read_epoch(chat_job(tmp_path, [dialogue("Q", "A"), openai(tool_calls=[CALL])], template))


def test_a_misspelt_column_of_tools_warns(tmp_path):
    with pytest.warns(UserWarning, match="no record has the column 'tols'"):
        read_epoch(chat_job(tmp_path, [dialogue("Q", "A")], field={"tools": "tols"}))


@pytest.mark.parametrize("column", ["tools", "system"])
def test_a_usual_column_that_the_job_forgot_warns(tmp_path, column):
    with pytest.warns(UserWarning, match=f"the column '{column}', which field 'input_ids' leaves"):
        read_epoch(chat_job(tmp_path, [{"messages": dialogue("Q", "A"), column: "x"}]))


def test_a_prompt_is_never_written_twice(tmp_path):
    record, chat = {"q": "Q", "chosen": dialogue("Q", "A")}, [{"user": "{q}"}, "chosen"]
    with pytest.raises(DataError, match="'chosen' repeats the turns before it"):
        read_epoch(chat_job(tmp_path, [record], field={"chat": chat}))


def test_a_conversation_under_column_points_to_chat(tmp_path):
    job = chat_job(tmp_path, [dialogue("Q", "A")], field={"chat": False, "column": "messages"})
    with pytest.raises(DataError, match=r"it holds a conversation; .* name it in chat"):
        read_epoch(job)


def test_a_role_that_the_template_knows_is_let_through(tmp_path):
    turns = [{"role": "narrator", "content": "N"}, *dialogue("Q", "A")]
    template = "{{ '' if 'narrator' }}" + TEMPLATE
    assert shown(chat_job(tmp_path, [turns], template)) == ["n:N<e>" + PAIR[0]]


@pytest.mark.parametrize(
    ("messages", "why"),
    [
        (None, "has no value"),
        ([], "has no turns"),
        ("Hello", r'holds no turns; .*\{ assistant = "\{messages\}" \}'),
        ("[{", "is not JSON"),
        (["Q", "A"], "turn 1 of the column 'messages' is not an object"),
        ([{"speaker": "user", "content": "Q"}], 'has no "role"'),
        ([{"role": "user", "text": "Q"}], 'has no "content"'),
        (sharegpt(("human", "Q"), ("bing", "A")), "turn 2 .* has the role 'bing'"),
        (dialogue("Q", None), 'turn 2 .* has no "content"'),
        ([{"role": "assistant", "content": "A", "weight": "0"}], "has the weight '0'"),
        (dialogue("Q", 7), "holds a int"),
        (dialogue([{"type": "image"}], "A"), "only text is read"),
        (dialogue("\ud83d", "A"), "half of a surrogate pair"),
        (openai(tool_calls=[{"function": {}}]), 'tool call without a "name"'),
        (openai(tool_calls=[CALL | {"arguments": "{"}]), "arguments that cannot be read"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_conversation_is_named_by_file_and_line(tmp_path, messages, why):
    records = [dialogue("Q", "A"), {"messages": messages}, dialogue("Q", "A")]
    with pytest.raises(DataError, match=rf"chat\.jsonl, line 2: field 'input_ids': .*{why}"):
        read_epoch(chat_job(tmp_path, records))
    with pytest.warns(UserWarning, match="skipped 1 bad records"):
        (batch,) = read_epoch(chat_job(tmp_path, records, on_error="skip"))
    assert batch.ids.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"chat": "conversations"}, "no column 'conversations', only 'messages'"),
        ({"chat": True}, "should be a column of turns"),
        ({"chat": [{"bot": "{a}"}]}, "bot is not"),
        ({"chat": [{"user": "question"}]}, "should name its column in braces"),
        ({"chat": [{"user": "{a!r}"}]}, "only a column's name"),
        ({"chat": [{"user": "{"}]}, "only a column's name"),
        ({"chat": False, "train_on": "all"}, "train_on needs chat"),
        ({"column": "messages"}, "column does not go with chat"),
        ({"online": True}, "online does not go with chat"),
        ({"template": "plain", "tools": "t"}, "tools needs a template"),
        ({"template": "absent.jinja"}, "fields.input_ids.template: there is no file"),
        ({"train_on": "user"}, "should be 'assistant', 'last' or 'all'"),
        ({"tokenizer": "words.txt"}, "name the model's tokenizer.json"),
    ],
    ids=str,
)
def test_mistakes(tmp_path, field, message):
    saved(tmp_path, "words.txt", "</s>\n<unk>\n")
    with pytest.raises(JobError, match=message):
        read_epoch(chat_job(tmp_path, [dialogue("Q", "A")], field=field))


def test_another_template_prepares_again_and_refuses_the_old_state(tmp_path):
    records = [dialogue("Q", "A")] * 9
    with reference(chat_job(tmp_path, records)) as loader:
        next(iter(loader))
        state = loader.state_dict()
    job = chat_job(tmp_path, records, CHATML.replace("\n{{", " {{").replace("ant\n", "ant "))
    assert "assistant ⟦A" in shown(job)[0]
    with reference(job) as loader, pytest.raises(StateError):
        loader.load_state_dict(state)


def test_a_job_with_a_template_file_may_move(tmp_path):
    (here := tmp_path / "here").mkdir()
    saved(here, "own.jinja", CHATML)
    job = chat_job(
        here,
        [dialogue("Q", "A")] * 9,
        field={"tokenizer": "tokenizer.json", "template": "own.jinja"},
    )
    with reference(job) as loader:
        next(iter(loader))
        state, rest = loader.state_dict(), snapshots(loader)
    with reference(here.rename(tmp_path / "there") / job.name) as loader:
        loader.load_state_dict(state)
        assert snapshots(loader) == rest
