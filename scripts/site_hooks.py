"""MkDocs hooks that let one Markdown text serve both the repository and the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE_DOCS = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}  # and their pages
LINK_START = r'(\]\(|src=")'


def on_files(files, config):
    for name, page in OUTSIDE_DOCS.items():
        text = re.sub(rf"{LINK_START}docs/", r"\1", (ROOT / name).read_text("utf-8"))
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, **_):
    for name, own in OUTSIDE_DOCS.items():
        markdown = re.sub(rf"{LINK_START}(?:\.\./)?((?:\.\./)*){name}", rf"\1\2{own}", markdown)
    return markdown


def on_page_content(html, **_):
    r"""GitHub needs `\|` in a table's code too, where Python-Markdown keeps the backslash."""
    return re.sub(r"<td.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)
