"""The JSON Schema takes every job that seqfeed takes, and refuses misspelt keys and wrong types."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator
from pydantic import TypeAdapter, ValidationError
from typer.testing import CliRunner

from seqfeed_service.cli.main import app
from seqfeed_service.job.json_schema import json_schema
from seqfeed_service.job.key_paths import keys_of, spelt, type_at
from support.jobs import ROOT

SCHEMA = json_schema()
VALIDATOR = Draft7Validator(SCHEMA)
FILES = sorted(
    path for top in ("examples", "tests", "deploy") for path in (ROOT / top).rglob("*.toml")
)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def problems(text):
    return [error.message for error in VALIDATOR.iter_errors(tomllib.loads(text))]


def entry_of(schema):
    """The schema of each entry of a list or table."""
    entry = schema.get("items") or schema.get("additionalProperties")
    return entry if isinstance(entry, dict) else {}


def keys_in(schema=SCHEMA, path=()):
    """Yield the path and the schema of each key, in all of the job file's tables."""
    for key, own in schema["properties"].items():
        yield (*path, key), own
        if "properties" in own:
            yield from keys_in(own, (*path, key))
        elif "properties" in entry_of(own):
            yield from keys_in(entry_of(own), (*path, key, 0))


def test_the_command_prints_a_valid_schema():
    printed = json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    Draft7Validator.check_schema(printed)
    assert printed == SCHEMA


def test_it_takes_the_jobs_of_the_examples_the_tests_and_the_docs():
    block = re.compile(r"^```toml.*?\n(.*?)^```", re.M | re.S)
    jobs = [(path, path.read_text()) for path in FILES]
    jobs += [(page, code) for page in PAGES for code in block.findall(page.read_text())]
    assert len(jobs) > 50
    assert [(path.name, found) for path, text in jobs if (found := problems(text))] == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        "extends = 'a.toml'\nfields.trg = false\npack.length = 8\nbatch.max_tokens = {}",
        "sources.a.weight = 1",
        "sources.a = { files = { x = 'a', y = ['b'] }, format = 'TSV', columns = 'x' }",
        "sources.a.format = 'bücher.lesen:read'",
        "sources.a.where = { meta.score.min = 3, meta.lang = ['de', 7], ok = true }",
        "sources.a.exclude = { translation.en = 'test.en', de = ['a', 'b'] }",
        "sources.a.fields.x = { chat = false, offset = false }",
        "fields.x.chat = [{ system = 'Be brief.', user = '{q}' }, 'answer']",
        "fields.x = { type = 'audio', sample_rate = 16000.0 }",
        "phase = [{ name = 'a', until.tokens = 2e9 }]",
    ],
)
def test_it_takes_shorthands_and_parts_of_jobs(text):
    assert problems(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "extends = ['a.toml']",
        "fields.trg = true",
        "fields.x.type = 'int'",
        "fields.x.chat = [{ usr = '{q}' }]",
        "fields.x.offset = true",
        "fields.x.sample_rate = 16",
        "sources.a.fields.x.online = true",
        "sources.a.format = 'tvs'",
        "sources.a.where.score = { gte = 3 }",
        "sources.a.where.score = { min = '3' }",
        "sources.a.exclude.en = 3",
        "sources.a.join = [{ files = 'a' }]",
        "transform = [{ call = 'caseing' }]",
        "transform.call = 'a:b'",
        "phase = [{ until.steps = 1 }]",
        "chunk.whole = ['a']",
        "batch.collate = 'collate'",
    ],
)
def test_it_refuses_mistakes(text):
    assert problems(text)


def test_every_key_is_described_and_every_table_is_closed():
    for path, schema in [((), SCHEMA), *keys_in()]:
        if path:
            assert re.fullmatch(r"(?s)[A-Z`].{15,}\.", schema["description"]), path
            assert "](" not in schema["description"], path
        for own, table in [(path, schema), ((*path, 0), entry_of(schema))]:
            if keys := keys_of(type_at(own)):
                assert table["additionalProperties"] is False, own
                assert table["properties"].keys() - {"extends"} == keys.keys(), own


VALUES = [
    *(True, False, -1, 0, 1, 3, 2000, 10**10, 0.5, 1.5, "", "word", "a:b", "drop", "audio"),
    *([], [1], [1, 2], [0.5, 1], ["a"], [""], [[1, 2]], [True], {"a": 1}, {"a": "b"}, {"a": [1]}),
]
# Later checks refuse a word in these keys, so their types take more than the schema does.
CHECKED_LATER = ("format", "call")


def test_it_agrees_with_the_jobs_own_types_on_each_key():
    differences = []
    for path, schema in keys_in():
        table, key = type_at(path[:-1]), path[-1]
        if key == "extends" or keys_of(type_at(path)) or keys_of(type_at((*path, 0))):
            continue
        validator, adapter = VALIDATOR.evolve(schema=schema), TypeAdapter(table)
        for value in VALUES:
            try:
                adapter.validate_python({key: value})
                is_taken = True
            except ValidationError as invalid:
                is_taken = all(each["loc"][0] != key for each in invalid.errors())
            if key in CHECKED_LATER and isinstance(value, str):
                is_taken = value == "a:b"
            if validator.is_valid(value) != is_taken:
                differences.append((spelt(path), value))
    assert differences == []
