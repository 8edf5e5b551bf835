// Numbers ids by first appearance, after a list of seeds: the heart of to_block.
//
// The kernels run in the order written. A thread takes an id; for the scan, a block takes a
// contiguous part. See id_table.cuh for why the result is deterministic.
//
// Parameters: index_t, table_key_t.
#include "id_table.cuh"
#include "threads.cuh"

// It starts with all bits set, like the table and each part's count of first appearances, which
// follow it in one buffer.
struct Report {
  u64 nodes;
  u64 bad_id, stray_target;  // the first position of each
};

struct RelabelArgs {
  Report* report;
  i64 slots, hashed, table_words;  // of the IdTable
  const index_t *seeds, *ids, *targets;
  i64 num_seeds, num_ids, num_targets;
  i64 limit;  // seeds and ids must be below it
  i64 part;   // the ids that a block scans
  index_t *nodes, *local_targets;
  index_t* local_ids;  // until the last kernel each id's slot, with the bits flipped for a first appearance

  DEVICE IdTable table() const { return id_table((u32*)(report + 1), slots, hashed); }
  DEVICE u32* firsts_by_part() const { return (u32*)((u64*)(report + 1) + table_words); }
};

KERNEL claim_ids(RelabelArgs args) {
  FOR_EACH(i, args.num_seeds + args.num_ids) {
    const i64 at = i - args.num_seeds, id = at < 0 ? args.nodes[i] = args.seeds[i] : args.ids[at];
    const bool valid = (u64)id < (u64)args.limit;
    if (!valid) atomicMin(&args.report->bad_id, (u64)i);
    if (at >= 0) args.local_ids[at] = valid ? (index_t)args.table().claim(id, (u32)at) : 0;
    else if (valid) args.table().seed(id, (u32)i, (u32)args.num_seeds);
  }
}

KERNEL count_firsts(RelabelArgs args) {
  const i64 begin = blockIdx.x * args.part, end = lesser(begin + args.part, args.num_ids);
  u32 found = 0;
  _Pragma("unroll 4")
  for (i64 i = begin + threadIdx.x; i < end; i += BLOCK) {
    const index_t slot = args.local_ids[i];
    if (args.table().owns((u32)slot, (u32)i)) args.local_ids[i] = ~slot, ++found;
  }
  found = block_prefix(found).total;
  if (threadIdx.x == 0) args.firsts_by_part()[blockIdx.x] = found;
}

KERNEL number_firsts(RelabelArgs args) {
  const i64 begin = blockIdx.x * args.part, end = lesser(begin + args.part, args.num_ids);
  u32 next = (u32)args.num_seeds + block_sum(args.firsts_by_part(), 0, blockIdx.x);
  for (i64 base = begin; base < end; base += BLOCK) {
    const i64 i = base + threadIdx.x;
    const index_t slot = i < end ? args.local_ids[i] : 0;
    const Prefix<u32> rank = block_rank(slot < 0);
    if (slot < 0) args.nodes[args.table().labels[~slot] = next + rank.before] = args.ids[i];
    next += rank.total;
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) args.report->nodes = next;
}

// A target that is not a seed becomes -1.
KERNEL read_labels(RelabelArgs args) {
  FOR_EACH(i, greater(args.num_ids, args.num_targets)) {
    if (i < args.num_ids) {
      const index_t slot = args.local_ids[i];
      args.local_ids[i] = (index_t)number_of(args.table().labels[slot < 0 ? ~slot : slot], (u32)args.num_seeds);
    }
    if (i >= args.num_targets) continue;
    const i64 id = args.targets[i];
    const u32 label = (u64)id < (u64)args.limit ? args.table().label_of(id) : EMPTY;
    args.local_targets[i] = label < args.num_seeds ? (index_t)number_of(label, (u32)args.num_seeds) : -1;
    if (label >= args.num_seeds && (u64)i < args.report->stray_target) {
      atomicMin(&args.report->stray_target, (u64)i);
    }
  }
}
