// Picks entries from given rows of a CSR, once offsets.cu has said where each row's picks go.
//
// A thread makes one pick, so a row costs O(fanout) whatever its degree. The picks depend on the
// key alone.
//
// Parameters: index_t.
#include "integers.cuh"
#include "random.cuh"
#include "search.cuh"
#include "threads.cuh"

struct SampleArgs {
  const index_t *indptr, *edge_ids;
  Integers indices;
  const index_t* rows;
  const i64* offsets;  // where the picks of each of `rows` go
  i64 count, total;    // of rows, and of picks
  i64 fanout, replace;
  u64 key;
  const u32* picks;  // null, or those that sample_weighted.cu made, `fanout` apart
  index_t *out_rows, *out_cols, *out_edge_ids;
};

KERNEL sample_rows(SampleArgs args) {
  FOR_EACH(at, args.total) {
    const i64 position = row_of(args.offsets, args.count, at), draw = at - args.offsets[position];
    const i64 row = args.rows[position], begin = args.indptr[row], degree = args.indptr[row + 1] - begin;
    const i64 pick = args.picks ? args.picks[position * args.fanout + draw]
                                : pick_uniform(derive(args.key, position), draw, degree, args.fanout, args.replace);
    const i64 entry = begin + pick;
    args.out_rows[at] = (index_t)row;
    args.out_cols[at] = (index_t)args.indices[entry];
    args.out_edge_ids[at] = args.edge_ids ? args.edge_ids[entry] : (index_t)entry;
  }
}
