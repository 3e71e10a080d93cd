"""Brings the files outside docs/ that the manual links to into the site.

The pages' links are written for the repository, so that they work in plain Markdown. Here each is
turned to the place that its target has in the site.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
LANGUAGES = {".py": "python", ".toml": "toml", ".yml": "yaml"}
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*")) if path.suffix in LANGUAGES]
# From each of those files to its page in the site.
OUTSIDE = {
    ROOT / "README.md": "index.md",
    ROOT / "CHANGELOG.md": "changelog.md",
    ROOT / "CONTRIBUTING.md": "contributing.md",
    ROOT / "examples": "examples/index.md",
} | {path: f"examples/{path.name}.md" for path in EXAMPLES}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path, place in OUTSIDE.items():
        files.append(File.generated(config, place, content=as_markdown(path)))
    return files


def as_markdown(path: Path) -> str:
    if path.is_dir():
        links = "".join(f"- [{each.name}]({each.name}.md)\n" for each in EXAMPLES)
        return f"# examples\n\n{links}"
    text = path.read_text(encoding="utf-8")
    if language := LANGUAGES.get(path.suffix):
        return f"# examples/{path.name}\n\n```{language}\n{text}```\n"
    return text


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    place = page.file.src_uri
    source = next((path for path, own in OUTSIDE.items() if own == place), ROOT / "docs" / place)

    def relink(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if not target.exists():
            return link[0]  # It is no link, or else MkDocs reports it.
        in_site = ROOT / "docs" / OUTSIDE.get(target, target)
        return os.path.relpath(in_site, (ROOT / "docs" / place).parent)

    return re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", relink, markdown)
