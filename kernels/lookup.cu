// Answers a question for each of some ids, and checks the ids in the same pass.
//
// A thread takes an id. One that has no answer gives -1 and sets `failed`, which starts as zero. Deterministic.
//
// Parameters: index_t.
#include "search.cuh"
#include "threads.cuh"

struct EndpointsArgs {
  const index_t *src, *dst, *ids;
  i64 nnz, count;
  index_t *out_src, *out_dst;
  u32* failed;  // may be null
};

KERNEL find_endpoints(EndpointsArgs args) {
  FOR_EACH(i, args.count) {
    const i64 id = args.ids[i];
    const bool is_valid = (u64)id < (u64)args.nnz;
    args.out_src[i] = is_valid ? args.src[id] : -1;
    args.out_dst[i] = is_valid ? args.dst[id] : -1;
    if (!is_valid && args.failed) *args.failed = 1;
  }
}

struct DegreesArgs {
  const index_t *indptr, *rows;
  i64 num_rows, count;
  index_t* out;
  u32* failed;
};

KERNEL find_degrees(DegreesArgs args) {
  FOR_EACH(i, args.count) {
    const i64 row = args.rows[i];
    const bool is_valid = (u64)row < (u64)args.num_rows;
    args.out[i] = is_valid ? args.indptr[row + 1] - args.indptr[row] : -1;
    if (!is_valid) *args.failed = 1;
  }
}

struct PairsArgs {
  const index_t *indptr, *indices, *edge_ids;  // each row ascends
  i64 num_src, num_dst;
  const index_t *src, *dst;
  i64 src_step, dst_step;  // 0 pairs a single node with all of the others
  i64 count, must_exist;
  index_t* out;
  u32* failed;
};

KERNEL find_pairs(PairsArgs args) {
  FOR_EACH(i, args.count) {
    const i64 src = args.src[i * args.src_step], dst = args.dst[i * args.dst_step];
    const bool is_valid = (u64)src < (u64)args.num_src && (u64)dst < (u64)args.num_dst;
    const i64 entry = is_valid ? find_entry(args.indptr, args.indices, src, dst) : -1;
    args.out[i] = entry >= 0 && args.edge_ids ? args.edge_ids[entry] : (index_t)entry;
    if (!is_valid || (entry < 0 && args.must_exist)) *args.failed = 1;
  }
}
