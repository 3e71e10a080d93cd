"""The manual builds as a site, and its links lead somewhere, there and in plain Markdown."""

import re
import subprocess
import sys

import pytest

from support.jobs import ROOT
from support.pages import PAGES, prose_of

every_page = pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


@every_page
def test_the_source_files_that_a_page_names_exist(page):
    text = re.sub(r"Save \w+ as\s+`\S+`", "", page.read_text())
    homes = (ROOT, ROOT / "client", ROOT / "service/seqfeed_service")
    for path in re.findall(r"`([\w/]+/\w+\.py)`", text):
        assert any((home / path).exists() for home in homes), path


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}


@pytest.mark.slow
def test_the_site_builds_with_no_broken_link_and_loads_nothing_from_outside(tmp_path):
    """mkdocs.yml makes an error of a broken link or anchor, and of a page that no menu has."""
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    built = list(tmp_path.rglob("*.html"))
    assert len(built) > len(PAGES)
    for page in built:
        html = page.read_text()
        assert not re.findall(r'<(?:img|link|script)[^>]*(?:href|src)="(?:https?:)?//', html), page
        assert not re.findall(r"<p>[^<]*\| *---", html), f"{page} has a table that is not drawn"
