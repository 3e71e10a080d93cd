"""The references of the Python API and of the commands say what the code has, and no more."""

import ast
import re
from importlib import import_module

import pytest
import typer.main

import seqfeed
from seqfeed_service.cli.main import app
from support.jobs import ROOT
from support.pages import prose_of, sections_of

API, COMMANDS = ROOT / "docs/python.md", ROOT / "docs/commands.md"
# What the page calls an instance of each class whose members it lists.
INSTANCES = {
    "Loader": "loader",
    "Batch": "batch",
    "Segment": "segment",
    "Sequences": "sequences",
    "TorchBatch": "batch",
    "DeviceLoader": "loader",
}


def public_definitions():
    """They are read and not imported, since the adapters would load their frameworks."""
    homes = {name: getattr(seqfeed, name).__module__ for name in seqfeed.__all__}
    for module in sorted({*homes.values(), "seqfeed.torch", "seqfeed.hf", "seqfeed.lightning"}):
        tree = ast.parse((ROOT / f"client/{module.replace('.', '/')}.py").read_text())
        for node in filter(is_public, tree.body):
            if module not in homes.values():
                yield f"{module}.{node.name}", module, node
            elif node.name in homes:
                yield f"seqfeed.{node.name}", module, node


def is_public(node):
    return isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_")


def parameters(function, module):
    """From each name to its default as the page writes it. A star precedes keywords."""

    def written(default):
        if isinstance(default, ast.Name):
            return repr(getattr(import_module(module), default.id))
        return ast.unparse(default).replace("'", '"') if default else ""

    own = function.args
    defaults = [None] * (len(own.args) - len(own.defaults)) + own.defaults
    found = {arg.arg: written(each) for arg, each in zip(own.args, defaults, strict=True)}
    found |= {"*": ""} if own.kwonlyargs else {}
    keywords = zip(own.kwonlyargs, own.kw_defaults, strict=True)
    found |= {arg.arg: written(each) for arg, each in keywords}
    found.pop("self", None)
    return found


def signature(function, module):
    listed = parameters(function, module).items()
    return f"({', '.join(f'{name}={value}' if value else name for name, value in listed)})"


def members(node, module):
    """Methods have their signatures, and attributes and properties have none."""
    for each in node.body:
        if is_public(each):
            yield each.name + ("" if each.decorator_list else signature(each, module))
        elif isinstance(each, ast.AnnAssign):
            yield each.target.id
        elif getattr(each, "name", None) == "__init__":
            yield from re.findall(r"self\.([a-z]\w*)(?= =|,)", ast.unparse(each))


def rows_under(head, text):
    """The cells of the rows of each table whose first heading matches `head`."""
    tables = re.findall(rf"^\| {head} \|.*\n\|-.*\n((?:\|.*\n)+)", text, re.M)
    lines = "".join(tables).splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


DEFINITIONS = list(public_definitions())


@pytest.mark.parametrize(("name", "module", "node"), DEFINITIONS, ids=[d[0] for d in DEFINITIONS])
def test_a_public_name_is_listed_with_its_arguments(name, module, node):
    text = prose_of(API)
    assert re.search(rf"`{name}[`(]", text)
    if f"`{name}(" not in text:
        assert isinstance(node, ast.ClassDef)
    elif re.search(rf"`{name}\([^`]*\.\.\.\)`", text):
        heads = f"`{node.name}`|both" if module == "seqfeed.api" else f"`{node.name}`"
        rows = rows_under(f"Argument of (?:{heads})", text)
        listed = {key.strip("`"): default.strip("`") for key, default, _ in rows}
        assert listed | {"*": ""} == parameters(node, module)
    else:
        functions = [node, *node.body]
        function = next((f for f in functions if getattr(f, "name", "") == "__init__"), node)
        assert f"`{name}{signature(function, module)}`" in text


def test_exactly_the_public_names_and_members_are_listed():
    text = prose_of(API)
    names = set(re.findall(r"`(seqfeed\.[\w.]+)", text))
    adapters = {"seqfeed.torch", "seqfeed.hf", "seqfeed.lightning"}
    assert names - adapters == {name for name, _, _ in DEFINITIONS}
    real = {
        f"{INSTANCES[node.name]}.{member}"
        for _, module, node in DEFINITIONS
        if node.name in INSTANCES
        for member in members(node, module)
    }
    listed = re.findall(rf"`((?:{'|'.join(set(INSTANCES.values()))})\.[^`]+)`", text)
    assert set(listed) == real


def real_commands():
    return typer.main.get_command(app).commands


def test_each_command_has_a_section():
    _, *headings = sections_of(COMMANDS)
    assert sorted(headings) == sorted(f"`seqfeed {name}`" for name in real_commands())


@pytest.mark.parametrize("name", real_commands())
def test_a_command_is_listed_with_its_arguments_and_options(name):
    sections = sections_of(COMMANDS)
    own, shared = sections[f"`seqfeed {name}`"], sections["Shared options"]
    rows = rows_under("Option", own)
    rows += [row for row in rows_under("Option", shared) if f"`{name}`" in row[1]]
    listed = {row[0].strip("`"): row[-1] for row in rows}
    params = real_commands()[name].params
    options = {
        " ".join(filter(None, [each.opts[0], each.metavar])): each.default
        for each in params
        if each.param_type_name == "option"
    }
    assert sorted(row[0].strip("`") for row in rows) == sorted(options)
    for option, default in options.items():
        assert not default or str(default) in listed[option], option
    arguments = [each.metavar for each in params if each.param_type_name == "argument"]
    assert f"`{' '.join(['seqfeed', name, *arguments])}`" in own
    assert f"```sh\nseqfeed {name}" in own


@pytest.mark.parametrize("page", [API, COMMANDS], ids=lambda page: page.name)
def test_each_section_has_an_example_and_its_tables_have_sentences(page):
    for heading, text in sections_of(page).items():
        assert re.search("^```(python|sh)", text, re.M), heading
        for *_, meaning in rows_under("[^|]*", text):
            assert meaning.endswith("."), meaning
