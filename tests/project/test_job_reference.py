"""The keys' entries in docs/job-file.md are generated from the code, and must not be stale.

Run this file with Python to write them anew. The page's own prose and examples stay as they are.
"""

import json
import re
import textwrap
from pathlib import Path

from seqfeed_service.job.json_schema import EXTENDS, declaring_table, description_of, value_schema
from seqfeed_service.job.key_paths import keys_of, type_at

PAGE = Path(__file__).parents[2] / "docs/job-file.md"
REGION = re.compile(r"^(<!-- (about|keys of) ([\w. ]+) -->\n).*?^(<!-- end -->)", re.M | re.S)
TOP = "the top level"
# A bound from here on only guards the machine's integers, and would distract a reader.
HUGE = (1 << 31) - 1
NOUNS = {"integer": "whole number", "number": "number"}


def tables(path=(), name=""):
    """Yield each table's name, as the page's marks give it, and its path."""
    yield name or TOP, path
    for key in keys_of(type_at(path)):
        own, own_name = (*path, key), f"{name}.{key}".lstrip(".")
        if keys_of(type_at(own)):
            yield from tables(own, own_name)
        elif keys_of(type_at((*own, 0))):
            is_named = type_at(own).__origin__ is dict
            yield from tables((*own, 0), own_name + ".NAME" * is_named)


TABLES = dict(tables())


def value_keys(name):
    """The keys of a table, but for those that are tables with sections of their own."""
    path = TABLES[name]
    inner = {each[len(path)] for each in TABLES.values() if each[: len(path)] == path != each}
    return [key for key in keys_of(type_at(path)) if key not in inner]


def full_name(name, key):
    return key if name == TOP else f"{name}.{key}"


def home_of(name, key):
    """Several tables may share a key. The first of them has its entry."""
    declaring = declaring_table(type_at(TABLES[name]), key)
    sharing = (each for each in TABLES if key in value_keys(each))
    return next(n for n in sharing if declaring_table(type_at(TABLES[n]), key) is declaring)


def joined(words, last="or"):
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def number(value):
    return f"{int(value):,}" if value == int(value) else str(value)


def range_in_words(schema):
    low, above, high = (schema.get(key) for key in ("minimum", "exclusiveMinimum", "maximum"))
    if schema["type"] == "integer":
        low, above = low if above is None else above + 1, None
        high = schema["exclusiveMaximum"] - 1 if "exclusiveMaximum" in schema else high
    low, high = (None if each is None or abs(each) >= HUGE else each for each in (low, high))
    if above is not None:
        return f" above {number(above)}"
    if low is None:
        return ""
    return (
        f" of {number(low)} or more" if high is None else f" from {number(low)} to {number(high)}"
    )


def in_words(schema, plural=False):
    """Say what values a schema takes."""
    kind = schema.get("type")
    if "title" in schema:
        as_code = re.sub(r'\{.*\}|\[.*\]|"module:function"', r"`\g<0>`", schema["title"])
        return as_code.replace("written as", "text of the form")
    if "enum" in schema:
        return joined([f"`{json.dumps(each)}`" for each in schema["enum"]])
    if "anyOf" in schema:
        one, many = schema["anyOf"]
        assert many["items"] == one, "give this key's type the words for it, with `expects`"
        return f"{in_words(one)}, or a list of them"
    if kind in NOUNS:
        noun = f"{NOUNS[kind]}s" if plural else f"a {NOUNS[kind]}"
        return noun + range_in_words(schema)
    if kind == "array":
        items = "two " * (schema.get("maxItems") == 2) + in_words(schema["items"], plural=True)
        return f"{'lists' if plural else 'a list'} of {items}"
    if kind == "object":
        values = schema.get("additionalProperties")
        if not isinstance(values, dict):
            return "a table"
        return f"a table whose values are {in_words(values, plural=True)}"
    return {"boolean": "true or false", "string": "strings" if plural else "a string"}[kind]


def entry(heading, description, takes, level=3):
    return f"{'#' * level} `{heading}`\n\n{description}\n\n{wrapped(takes)}"


def wrapped(text):
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def entries(name):
    table, shared = type_at(TABLES[name]), {}
    for key in value_keys(name):
        if (home := home_of(name, key)) != name:
            anchor = full_name(home, key).replace(".", "").lower()
            shared[key] = f"[`{key}`](#{anchor})"
    if shared:
        yield wrapped(
            f"This table takes {joined(list(shared.values()), 'and')}, as described above."
        )
    for key in (each for each in value_keys(name) if each not in shared):
        schema = value_schema(table, key)
        takes = f"It takes {in_words(schema)}."
        if keys_of(table)[key].is_required():
            takes += " It is required."
        elif "default" in schema:
            takes += f" The default is `{json.dumps(schema['default'])}`."
        level = 4 if name.startswith("phase.") else 3
        yield entry(full_name(name, key), description_of(table, key), takes, level)
    if name == TOP:
        yield entry("extends", EXTENDS, "It takes the path of one job file.")


def about(name):
    *way, key = TABLES[name][:-1] if TABLES[name][-1] == 0 else TABLES[name]
    return description_of(type_at(tuple(way)), key)


def regenerated(page):
    def region(found):
        start, kind, name, end = found.groups()
        text = about(name) if kind == "about" else "\n\n".join(entries(name))
        return f"{start}\n{text.replace('](job-file.md#', '](#')}\n\n{end}"

    return REGION.sub(region, page)


def test_the_entries_are_those_of_the_code():
    page = PAGE.read_text()
    assert page == regenerated(page), f"the page is stale; run python {__file__}"


def test_a_stale_entry_is_noticed():
    page = PAGE.read_text()
    assert regenerated(page.replace("The seed decides", "The seed once decided")) == page
    assert "The seed decides" in page


def test_every_table_has_its_section_once():
    marks = [(kind, name) for _, kind, name, _ in REGION.findall(PAGE.read_text())]
    wanted = {(kind, name) for kind in ("about", "keys of") for name in TABLES} - {("about", TOP)}
    assert sorted(marks) == sorted(wanted)


def test_no_two_headings_have_one_anchor():
    prose = re.sub(r"^```.*?^```", "", PAGE.read_text(), flags=re.M | re.S)
    anchors = [re.sub(r"[^\w -]", "", h.lower()) for h in re.findall(r"^#+ (.*)", prose, re.M)]
    assert sorted(anchors) == sorted(set(anchors))


if __name__ == "__main__":
    PAGE.write_text(regenerated(PAGE.read_text()))
