"""The manual's links lead somewhere, and the flags that it shows exist."""

import re
import shlex

import pytest

from support import ROOT, run

PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_commands_parse():
    """The parser stops at --help, so all before it has been accepted."""
    pattern = r"^    (?:\S+=\S+ )?(?:build/)?moerun ([^>|#\n]+)"
    commands = [line for page in PAGES for line in re.findall(pattern, page.read_text(), re.MULTILINE)]
    assert len(commands) > 15
    for command in commands:
        result = run(*shlex.split(command), *["--help"] * ("__manual" not in command))
        assert result.returncode == 0, (command, result.stderr)
