import sys

from integration.benchmarks import report, results
from integration.docs import PARTS, RESULTS, current_text, patches
from tests.support.tools import ROOT

if not patches.HAS_DOCUMENTED_DGL:
    sys.exit(f"The docs are made with DGL {patches.DOCUMENTED_DGL}.")
for page in PARTS:
    (ROOT / page).write_text(current_text(page), "utf-8")
report.chart(results.read(RESULTS), ROOT / "docs/performance.svg")
