"""The registry and the import hook, on a small host library."""

import collections
import importlib
import inspect
import sys

import pytest

from dgl_hip_ops import patching
from dgl_hip_ops.errors import InputError
from dgl_hip_ops.patching import CORRECTION, FAST_PATH, MISSING, REPAIR, functions, hosts, journal, registry

CORE = """
def double(x, times=2):
    return x * times

class Base:
    def value(self):
        return 1

class Thing(Base):
    __step = 10
    twice = double

    def value(self, more=0):
        return super().value() + self.__step + 100 + more

    @property
    def size(self):
        return 3

    @staticmethod
    def make():
        return "stock"

alias = Thing.value
"""


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """A package `toy` that is not imported yet, and an empty registry."""
    (tmp_path / "toy").mkdir()
    for name, text in (("__init__", ""), ("core", CORE), ("user", "from toy.core import double as doubled")):
        (tmp_path / f"toy/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    for name, value in (("PATCHES", []), ("MISSES", {}), ("_tried", set()), ("_is_on", False)):
        monkeypatch.setattr(registry, name, value)
    monkeypatch.setattr(journal, "_changes", [])
    monkeypatch.setattr(journal, "_swapped", collections.defaultdict(dict))
    monkeypatch.setattr(hosts, "_hosts", dict(hosts._hosts))
    yield
    for module in hosts.modules_of("toy"):
        del sys.modules[module.__name__]


def plus_one(stock, *args):
    """Adds one."""
    return stock(*args) + 1


@pytest.mark.parametrize("early", [[], ["core"], ["core", "user"]])
def test_a_function_is_replaced_and_restored_under_every_name(early):
    patching.replaces(FAST_PATH, "toy.core:double")(plus_one)
    for name in early:
        importlib.import_module(f"toy.{name}")
    patching.turn_on()
    core, user = (importlib.import_module(f"toy.{name}") for name in ("core", "user"))
    for _ in range(2):
        assert (core.double(5), user.doubled(5, times=3)) == (11, 16)
        patching.turn_off()
        assert (core.double(5), user.doubled(5)) == (10, 10)
        patching.turn_on()
    (patch,) = registry.PATCHES
    assert (patch.target, patch.kind, patch.reason) == ("toy.core:double", FAST_PATH, "Adds one.")


def test_nothing_is_applied_while_patching_is_off():
    patching.replaces(FAST_PATH, "toy.core:double")(plus_one)
    patching.turn_on()
    patching.turn_off()
    assert importlib.import_module("toy.core").double(5) == 10


def test_every_member_of_a_class_is_restored():
    thing = importlib.import_module("toy.core").Thing
    before = dict(vars(thing))
    patching.add_host("toy", KeyError, [thing])
    patching.replaces(CORRECTION, "toy.core:double", "toy.core:Thing.size", "toy.core:Thing.value")(plus_one)
    patching.replaces(CORRECTION, "toy.core:Thing.value")(plus_one)
    patching.replaces(CORRECTION, "toy.core:Thing.make")(lambda stock: "ours")
    patching.sets(MISSING, "toy.core:Thing.color", "red", "Gives it a colour.")
    patching.turn_on()
    assert (thing.twice(4), thing().size, thing().value(), thing().make(), thing.color) == (9, 4, 113, "ours", "red")
    patching.turn_off()
    assert dict(vars(thing)) == before


def test_edits_add_up_and_keep_names_and_line_numbers():
    patching.edits(REPAIR, "toy.core:Thing.value", "", {"+ 100": "+ hundreds"}, hundreds=200)
    patching.edits(REPAIR, "toy.core:Thing.value", "", {"+ more": "+ 2 * more"})
    patching.turn_on()
    core = importlib.import_module("toy.core")
    assert (core.Thing().value(), core.alias(core.Thing(), more=1)) == (211, 213)
    assert [line for _, _, line in core.alias.__code__.co_lines()][-1] == 14
    patching.turn_off()
    assert (core.Thing().value(more=1), hasattr(core, "hundreds")) == (112, False)


@pytest.mark.parametrize(("target", "cause"), [("Base.value", "lacks 'other text'"), ("Absent.value", "'Absent'")])
def test_a_miss_is_reported_and_changes_nothing(target, cause):
    patching.edits(REPAIR, f"toy.core:{target}", "", {"return 1": "return 2", "other text": ""})
    patching.turn_on()
    with pytest.warns(RuntimeWarning, match=cause):
        core = importlib.import_module("toy.core")
    assert (core.Base().value(), list(registry.MISSES)) == (1, registry.PATCHES)


def test_bad_input_is_the_hosts_own_error():
    @patching.replaces(CORRECTION, "toy.core:double")
    def refuse(stock, x, times):
        raise InputError(f"{x} is bad")

    patching.add_host("toy", KeyError)
    patching.turn_on()
    with pytest.raises(KeyError, match="4 is bad"):
        importlib.import_module("toy.core").double(4)


def outcome(function, args, keywords):
    try:
        return function(*args, **keywords)
    except TypeError:
        return TypeError


def test_a_replacement_binds_arguments_as_the_function_that_it_replaces():
    def stock(a, b=2, *, c, d=4):
        return (a, b), {"c": c, "d": d}

    replacement = functions.replacement_for(stock, lambda stock, *args, **keywords: (args, keywords), ValueError)
    for count in range(4):
        for names in ("", "c", "ac", "bc", "abcd", "ce"):
            call = range(count), dict.fromkeys(names, "keyword")
            assert outcome(replacement, *call) == outcome(stock, *call)


def test_a_patch_may_add_parameters():
    def patch(stock, a, b, c=3, *, d=4):
        return a, b, c, d

    replacement = functions.replacement_for(lambda a, b=2: None, patch, ValueError)
    assert str(inspect.signature(replacement)) == "(a, b=2, c=3, *, d=4)"
    assert (replacement(1), replacement(1, 5, 6, d=7)) == ((1, 2, 3, 4), (1, 5, 6, 7))
