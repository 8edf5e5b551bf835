// Draws pairs of nodes, and keeps those that are no edges.
//
// A thread takes a draw. Of equal pairs the first stays, so the result depends on the key alone.
//
// Parameters: index_t, table_key_t.
#include "compaction.cuh"
#include "random.cuh"
#include "search.cuh"

struct Draws {
  const index_t *indptr, *indices;  // each row ascends
  i64 num_src, num_dst;
  u64 src_key, dst_key;
  i64 count, allow_loops, replace;
  u32* slots;  // each draw's place in the table, or EMPTY if it is rejected
  Compaction compaction;

  DEVICE i64 size() const { return count; }
  DEVICE index_t src(i64 i) const { return (index_t)below(derive(src_key, i), num_src); }
  DEVICE index_t dst(i64 i) const { return (index_t)below(derive(dst_key, i), num_dst); }

  DEVICE Candidate operator[](i64 i) const {
    return {slots[i] != EMPTY && (replace || compaction.table().owns(slots[i], (u32)i)), src(i), dst(i), 0};
  }
};

KERNEL draw_pairs(Draws args) {
  FOR_EACH(i, args.count) {
    const i64 src = args.src(i), dst = args.dst(i);
    const bool is_rejected = (src == dst && !args.allow_loops) || find_entry(args.indptr, args.indices, src, dst) >= 0;
    if (is_rejected) args.slots[i] = EMPTY;
    else args.slots[i] = args.replace ? 0 : args.compaction.table().claim(src * args.num_dst + dst, (u32)i);
  }
}

KERNEL count_edges(Draws args) { count_kept(args, args.compaction); }

struct WriteArgs {
  Draws candidates;
  Kept out;
};

KERNEL write_edges(WriteArgs args) { write_kept(args.candidates, args.candidates.compaction, args.out); }
