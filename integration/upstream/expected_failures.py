"""Marks the tests that a list of expected failures names."""

import fnmatch

import pytest


def _patterns(path):
    """A line that starts with # is the reason for the patterns below it. If it starts with "Not run", they are not."""
    reason = None
    for line in filter(None, path.read_text().splitlines()):
        if line.startswith("#"):
            reason = line.lstrip("# ")
        else:
            yield line.replace("[", "[[]"), reason


def mark(items, path):
    for pattern, reason in _patterns(path):
        for item in items:
            if fnmatch.fnmatchcase(item.nodeid, pattern):
                item.add_marker(pytest.mark.xfail(reason=reason, run=not reason.startswith("Not run")))
