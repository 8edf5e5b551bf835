"""The docs' code runs, and their generated tables are current."""

import re

import pytest

from integration import docs
from integration.helpers import python
from tests.support.tools import ROOT

PAGES = {path.name: path for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")))}
SNIPPETS = {
    f"{name}-{number}": code
    for name, path in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_the_code_runs(name):
    assert python("-c", SNIPPETS[name]).returncode == 0


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    targets = re.findall(r"\]\((?!https:)([^)]+)\)", PAGES[name].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name})" not in readme] == []


@pytest.mark.parametrize("page", docs.PARTS)
def test_the_generated_part_is_current(page):
    if page == "docs/patches.md" and not docs.patches.HAS_DOCUMENTED_DGL:
        pytest.skip(f"the table is of DGL {docs.patches.DOCUMENTED_DGL}")
    assert (ROOT / page).read_text("utf-8") == docs.current_text(page), "run python -m integration.docs"
