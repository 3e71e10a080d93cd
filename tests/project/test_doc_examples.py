"""Every fenced block of the manual is run, is compared with what ran, or says why it cannot be."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer.main

from seqfeed_service.cli.main import app
from support.doc_files import write_doc_files
from support.jobs import ROOT
from support.pages import PAGES, blocks_of
from support.run_page import is_shown_as
from support.training import QUIET

BLOCKS = [block for page in PAGES for block in blocks_of(page)]
WITH_EXAMPLES = [
    page for page in PAGES if {"run", "file", "excerpt"} & {each.kind for each in blocks_of(page)}
]


def of_kind(*kinds):
    chosen = [block for block in BLOCKS if block.kind in kinds]
    return pytest.mark.parametrize("block", chosen, ids=lambda block: block.place)


@pytest.fixture(scope="module")
def doc_files(tmp_path_factory):
    write_doc_files(folder := tmp_path_factory.mktemp("doc-files"))
    return folder


def run_page(page, folder):
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-m", "support.run_page", page],
        cwd=folder,
        env=os.environ | QUIET | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, doc_files, tmp_path):
    if page.name in ("README.md", "tutorial.md"):  # Their reader has a clone and nothing else.
        shutil.copytree(doc_files / "examples", tmp_path / "examples")
    else:
        shutil.copytree(doc_files, tmp_path, dirs_exist_ok=True)
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stderr[-8000:]


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse | cat\ntrue\n```",
        "```python\nassert False\n```",
        '```toml\nsources.a.files = "gone.txt"\n```',
        '```sh\necho one\n```\n\n```text title="Output"\ntwo\n```',
        "<!-- from Makefile -->\n```text\nwhat it lacks\n```",
    ],
)
def test_a_wrong_example_fails_its_page(text, tmp_path):
    (tmp_path / "page.md").write_text(f"{text}\n")
    result = run_page(tmp_path / "page.md", tmp_path)
    assert result.returncode == 1
    assert "This came from the block at page.md:" in result.stderr


def test_output_is_compared_but_for_gaps_and_rounding():
    assert is_shown_as("from /a/b.txt  \nstep 1 loss 2.00\n", "from .../b.txt\nstep 1 loss 2.01")
    assert not is_shown_as("step 1 loss 2.00", "step 1 loss 2.50")
    assert not is_shown_as("step 1 loss 2.00", "step 2 loss 2.00")
    assert not is_shown_as("one\ntwo", "one")


def test_every_block_is_accounted_for():
    assert [block.place for block in BLOCKS if block.kind is None] == []
    fences = sum(len(re.findall(r"(?m)^[ >]*(```|~~~)", page.read_text())) for page in PAGES)
    assert fences == 2 * len(BLOCKS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_program_that_a_page_saves_is_used_later(page):
    blocks = list(blocks_of(page))
    for number, block in enumerate(blocks):
        if block.kind == "file" and block.language in ("python", "sh"):
            stem = block.detail.partition(".")[0]
            later = [each for each in blocks[number + 1 :] if each.kind in ("run", "file")]
            assert any(stem in each.code for each in later), block.place


@of_kind("elsewhere")
def test_the_test_that_a_mark_names_exists(block):
    assert (ROOT / block.detail).is_file()


@of_kind("not run", "elsewhere")
def test_what_cannot_run_here_is_well_formed(block):
    """Its syntax is right, seqfeed takes its flags, and its make targets and files exist."""
    if block.language == "python":
        ast.parse(block.code)
    if block.language != "sh":
        return
    subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
    code = block.code.replace("\\\n", " ")
    for name, arguments in re.findall(r"(?m)(?:^|/)seqfeed (\w+)([^|&>\n]*)", code):
        command = typer.main.get_command(app).commands[name]
        command.make_context(name, shlex.split(arguments, comments=True))
    for target in re.findall(r"(?m)^make (\S+)", code):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for path in re.findall(r"(?<![\w/])(?:benchmarks|deploy|examples|tests)/[\w./*-]+", code):
        assert path.endswith("/key") or any(ROOT.glob(path)), path
