"""Every patch fits each supported DGL: the installed one, and those that are unpacked in .build."""

import os

import pytest

from integration import drift
from integration.helpers import python
from tests.support.tools import ROOT


def test_every_patch_fits_the_installed_dgl():
    assert drift.drift() == []


@pytest.mark.toolchain
@pytest.mark.parametrize("folder", sorted(ROOT.glob(".build/dgl-*")), ids=lambda folder: folder.name)
def test_every_patch_fits_another_dgl(folder):
    paths = os.pathsep.join([str(next(folder.glob("**/dgl/convert.py")).parents[1]), str(ROOT)])
    assert python("-m", "integration.drift", PYTHONPATH=paths).stdout == f"DGL {folder.name[4:]}\n"


def test_every_patch_gives_its_reason():
    assert [patch.target for patch in drift.all_patches() if not patch.reason.endswith(".")] == []
