"""An MI300X gives block b to die b % 8, so the blocks that take long rows must not fall in step with that."""

from types import SimpleNamespace

import pytest
import torch

from dgl_hip_ops import runtime
from dgl_hip_ops.primitives.common import lane_groups
from dgl_hip_ops.primitives.common.sparse import Csr
from dgl_hip_ops.runtime.source import assemble
from dgl_hip_ops.runtime.tuning import tuning_for
from tests.support.host_driver import HostDriver

DIES, NODES = 8, 200_000
MI300X = SimpleNamespace(properties=runtime.Properties("MI300X", "gfx942", 64, 304 * 2048), tuning=tuning_for("gfx942"))
BLOCK, IN_FLIGHT = MI300X.tuning.spmm_block, MI300X.tuning.spmm_copy_in_flight

# Asks spmm.cu's own functions how many entries each block would take.
PROBE = """
struct ProbeArgs {
  SpmmArgs spmm;
  i64 columns, blocks;
  i64 *entries, *visits;
};
KERNEL probe(ProbeArgs args) {
  const SpmmArgs& spmm = args.spmm;
  const LaneGroups groups = spmm.layout.groups(args.columns);
  FOR_EACH(block, args.blocks) {
    for (i64 thread = block * BLOCK; thread < (block + 1) * BLOCK; thread += groups.lanes() * groups.slices()) {
      const Member me = spmm.layout.member(args.columns, thread);
      if (me.idle) continue;
      args.entries[block] += spmm.layout.rows(spmm.indptr).span(me.item).length;
      ++args.visits[me.item * groups.tiles() + me.column / groups.lanes()];
    }
  }
}
"""


def degrees_of(kind, mean):
    if kind == "star":
        return torch.ones(NODES, dtype=torch.int64).index_fill(0, torch.tensor(NODES // 3), NODES * (mean - 1))
    weights = torch.randn(NODES).mul(1.8).exp() if kind == "log-normal" else torch.randperm(NODES).add(1) ** -0.9
    return (weights * (mean / weights.mean())).round().long()


@pytest.fixture(scope="module")
def program():
    variant = {"index_t": "i64", "scalar_t": "float", "VEC": 4, "ALIGN": 4, "Reducer": "Sum", "FORM": "COPY_LHS"}
    source = assemble("spmm", {"WAVE": 64, "BLOCK": BLOCK, "IN_FLIGHT": IN_FLIGHT, **variant})
    return runtime.Program(HostDriver(64), source + PROBE, BLOCK)


@pytest.mark.parametrize(("columns", "sweep"), [(4, 0), (32, 0), (128, 0), (64, 32)])
@pytest.mark.parametrize("batches", [1, MI300X.tuning.spmm_batches])
@pytest.mark.parametrize("mean", [2, 8, 16, 30, 100])
@pytest.mark.parametrize("kind", ["log-normal", "power law", "star"])
def test_no_die_gets_more_than_a_tenth_above_its_share(program, kind, mean, batches, columns, sweep):
    indptr = torch.nn.functional.pad(degrees_of(kind, mean).cumsum(0), (1, 0))
    nnz, lane_entries = int(indptr[-1]), IN_FLIGHT * batches
    layout = lane_groups.over_rows(MI300X, program, Csr(indptr, None, None, nnz), columns, lane_entries, True, sweep)
    spmm, blocks = program.SpmmArgs(indptr=indptr, layout=layout.packed), program.blocks_for(layout.threads)
    entries, visits = indptr.new_zeros(blocks), indptr.new_zeros((layout.num_chunks + NODES) * layout.tiles)
    arguments = program.ProbeArgs(spmm=spmm, columns=columns, blocks=blocks, entries=entries, visits=visits)
    program.launch("probe", 1, arguments)

    assert (visits == 1).all()
    assert entries.sum() == nnz * -(-columns // (sweep or 64))
    assert max(entries[die::DIES].sum() for die in range(DIES)) <= 1.1 * entries.sum() / DIES
