"""The docs' code runs, and their generated tables are current."""

import json
import re

import pytest

from integration import support_table
from integration.benchmarks import report
from integration.helpers import python
from tests.support.tools import ROOT

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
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


def test_the_support_table_is_current():
    assert support_table.table() in PAGES["support.md"].read_text("utf-8")


def test_the_performance_table_is_that_of_the_results():
    results = json.loads((ROOT / "docs/performance.json").read_text())
    assert report.page(results) in PAGES["performance.md"].read_text("utf-8")
