"""Draws a sample before it is asked for, and hands it to the call that would have drawn the same."""

import weakref

import torch

from dgl_hip_ops.graph.graph import Graph, PerType
from dgl_hip_ops.primitives.common.keys import take_calls
from dgl_hip_ops.runtime.streams import Shared
from dgl_hip_ops.sampling import hops
from dgl_hip_ops.sampling.hops import Fanouts, Hops
from dgl_hip_ops.sampling.neighbors import Rule

_on_offer: "weakref.WeakValueDictionary[int, EarlySample]" = weakref.WeakValueDictionary()  # by the graph's id


def _is_uniform(rule: Rule) -> bool:
    """Whether it has no weights and no exclusions, which could change before the sample is due."""
    return all([part is None for part in (*rule.weights, *rule.excluded)])


def _terms(fanouts: Fanouts, rule: Rule, calls: tuple[int, int]) -> object:
    return fanouts, rule.replace, calls, torch.is_inference_mode_enabled()


class EarlySample:
    """The sample that the next draw gives, for a uniform rule. It takes no draw, and is on offer while it is kept."""

    def __init__(self, graph: Graph, seeds: PerType, fanouts: Fanouts, rule: Rule, fused: bool) -> None:
        calls = take_calls(0)
        found = hops.sample_hops(graph, seeds, fanouts, rule, fused, calls)
        self.input_nodes = [ids.clone() for ids in found.nodes]  # the sample's own will be the user's
        self._graph, self._terms = graph, _terms(fanouts, rule, calls)
        self._sample = Shared((seeds, found), graph.device)
        _on_offer[id(graph)] = self

    def answer(self, seeds: PerType, terms: object) -> Hops | None:
        """The sample, if those seeds and terms are its own. Comparing the seeds waits."""
        own_seeds, found = self._sample.get()
        is_same = terms == self._terms and all(
            own is ids if own is None or ids is None else torch.equal(own, ids)
            for own, ids in zip(own_seeds, seeds, strict=True)
        )
        return found if is_same else None


def sample_hops(graph: Graph, seeds: PerType, fanouts: Fanouts, rule: Rule, fused: bool) -> Hops:
    """As `hops.sample_hops`, but it takes an early sample that fits."""
    if (early := _on_offer.pop(id(graph), None)) is None or not _is_uniform(rule):
        return hops.sample_hops(graph, seeds, fanouts, rule, fused)
    calls = take_calls(len(fanouts))
    found = early.answer(seeds, _terms(fanouts, rule, calls))
    return found or hops.sample_hops(graph, seeds, fanouts, rule, fused, calls)
