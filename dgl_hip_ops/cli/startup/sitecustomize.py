"""Turns the plugin on at Python's start-up. `python -m dgl_hip_ops run` puts this folder on PYTHONPATH."""

import atexit
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)


def _report() -> None:
    from dgl_hip_ops import round_trips

    workers = sys.modules.get("multiprocessing")
    is_worker = workers is not None and workers.parent_process() is not None
    if round_trips.fallbacks() or ("dgl" in sys.modules and not is_worker):
        print(round_trips.report(), file=sys.stderr)


def _run_the_one_that_this_hides() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != _HERE])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_run_the_one_that_this_hides()
if importlib.util.find_spec("dgl_hip_ops") is None:  # a checkout that is not installed
    sys.path.append(os.path.normpath(os.path.join(_HERE, "../../..")))
importlib.import_module("dgl_hip_ops")
atexit.register(_report)
