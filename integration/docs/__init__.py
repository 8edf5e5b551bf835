"""The generated parts of the docs. `python -m integration.docs` rewrites them, and test_docs.py holds them."""

import re

from integration import support_table
from integration.benchmarks import report, results
from integration.docs import api, patches
from tests.support.tools import ROOT

RESULTS = ROOT / "docs/performance.json"
# Each page has one part, which lies between the two marks.
PARTS = {
    "README.md": lambda: report.headline(results.read(RESULTS)),
    "docs/api.md": api.reference,
    "docs/patches.md": patches.tables,
    "docs/performance.md": lambda: report.page(results.read(RESULTS), report.DGL_GROUPS),
    "docs/pyg.md": lambda: report.page(results.read(RESULTS), report.PYG_GROUPS),
    "docs/support.md": support_table.table,
}
_PART = re.compile(r"(?<=<!-- python -m integration.docs writes this part -->\n).*(?=<!-- end -->)", re.DOTALL)


def current_text(page):
    """The page as it should be."""
    before, after = _PART.split((ROOT / page).read_text("utf-8"))
    return f"{before}\n{PARTS[page]()}\n\n{after}"
