"""The manual's examples run, and it has an entry for every note."""

import re
import shlex
from pathlib import Path

import pytest

from bayesanova.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.S | re.M)


@each_page
def test_every_python_block_and_bayesanova_command_runs(page):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            words = shlex.split(line.removeprefix("uv run "), comments=True)
            if words[:1] == ["bayesanova"]:
                assert main(words[1 : words.index(">") if ">" in words else None]) == 0, line


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_notes_page_lists_exactly_the_notes_that_are_raised():
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("bayesanova/**/*.py"))
    raised = set(re.findall(r'Note\(\s*"([a-z0-9-]+)"', sources))
    raised |= {f"check-{code}" for code in re.findall(r'\bfinding\(\s*"([a-z-]+)"', sources)}
    page = (ROOT / "docs" / "notes.md").read_text(encoding="utf-8")
    headings = re.findall(r"^### (.*)", page, re.M)
    listed = {code.strip(" `") for heading in headings for code in heading.split(",")}
    assert raised - listed == set()
    assert {code for code in listed - raised if f'"{code}"' not in sources} == set()
