"""The docs' examples run, and their links lead somewhere."""

import re
import subprocess
import sys
import tomllib

import pytest

from seqfeed_service.demo.data import write_job
from seqfeed_service.job import schema
from seqfeed_service.job.checks import check_job
from support.jobs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.M | re.S)
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(pattern.findall(page.read_text()))
    ]


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("docs")).parent


@pytest.mark.parametrize("code", blocks("toml"))
def test_a_job_in_the_docs_is_valid(code):
    if "batch" in (keys := tomllib.loads(code)):
        check_job(schema.Job.model_validate(keys))
    else:  # A part of a job: its keys must exist.
        keys.pop("extends", None)
        schema.Job.model_validate({"sources": {"a": {"files": "a"}}, "batch": {}} | keys)


@pytest.mark.parametrize("code", blocks("python"))
def test_python_in_the_docs_runs(code, demo_folder, monkeypatch):
    monkeypatch.setenv("SEQFEED_CACHE", str(demo_folder / "cache"))
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=demo_folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    text = re.sub(r"Save \w+ as\s+`\S+`", "", page.read_text())
    homes = (ROOT, ROOT / "client", ROOT / "service/seqfeed_service")
    for path in re.findall(r"`([\w/]+/\w+\.py)`", text):
        assert any((home / path).exists() for home in homes), path
