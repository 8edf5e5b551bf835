// Numbers the ends of some edges by first appearance, the sources before the destinations: a subgraph without
// its isolated nodes. It is relabel.cu without the gathers and copies around it, which cost a small graph as much.
//
// The kernels run in the order written. A thread takes an end of an edge. See compaction.cuh and id_table.cuh.
//
// Parameters: index_t, table_key_t.
#include "compaction.cuh"

struct Ends {
  const index_t *src, *dst;
  const index_t* ids;  // of the edges, or null for all
  i64 nnz, count;
  index_t *local_src, *local_dst;  // until the last kernel, each end's slot in the table
  Compaction compaction;

  DEVICE i64 size() const { return 2 * count; }
  DEVICE i64 edge(i64 i) const { return i < count ? i : i - count; }
  DEVICE i64 id(i64 i) const { return ids ? ids[edge(i)] : edge(i); }
  DEVICE index_t node(i64 i) const { return i < count ? src[id(i)] : dst[id(i)]; }
  DEVICE index_t& local(i64 i) const { return i < count ? local_src[i] : local_dst[i - count]; }

  DEVICE Candidate operator[](i64 i) const { return {compaction.table().owns((u32)local(i), (u32)i)}; }
};

KERNEL claim_ends(Ends args) {
  FOR_EACH(i, args.size()) {
    const bool is_valid = (u64)args.id(i) < (u64)args.nnz;
    args.local(i) = is_valid ? (index_t)args.compaction.table().claim(args.node(i), (u32)i) : 0;
    if (!is_valid) args.compaction.tally->is_valid = 0;
  }
}

KERNEL count_edges(Ends args) { count_kept(args, args.compaction); }

struct NumberArgs {
  Ends ends;
  index_t* nodes;
  i64 num_nodes;
};

KERNEL number_nodes(NumberArgs args) {
  for_each_kept(args.ends, args.ends.compaction, args.num_nodes, [&](i64 i, const Candidate&, i64 at) {
    args.nodes[at] = args.ends.node(i);
    args.ends.compaction.table().labels[args.ends.local(i)] = (u32)at;
  });
}

KERNEL read_numbers(Ends args) {
  FOR_EACH(i, args.size()) args.local(i) = (index_t)args.compaction.table().labels[args.local(i)];
}
