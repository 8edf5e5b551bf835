// Turns lengths into offsets, and checks them on the way.
//
// The lengths are given, or are those of a uniform sample of some rows. A block takes a contiguous
// part: one launch sums each part, the next scans it. One part needs no first launch. Deterministic.
//
// Parameters: index_t.
#include "threads.cuh"

constexpr int ITEMS = 4;

struct OffsetsArgs {
  const index_t* values;  // lengths, or with `indptr` row ids
  const index_t* indptr;
  i64 limit;  // values must be below it
  i64 fanout, replace;
  i64 count, part;  // values in all, and for each block
  i64* offsets;     // followed by room for each part's sum, and then each part's count of bad values

  // Negative for a value out of range.
  DEVICE i64 length(i64 i) const {
    const i64 value = values[i];
    if ((u64)value >= (u64)limit) return -1;
    if (!indptr) return value;
    const i64 degree = (i64)indptr[value + 1] - indptr[value];
    return fanout < 0 || degree == 0 ? degree : replace ? fanout : lesser(degree, fanout);
  }
};

KERNEL sum_parts(OffsetsArgs args) {
  i64* sums = args.offsets + args.count + 1;
  const i64 begin = blockIdx.x * args.part, end = lesser(begin + args.part, args.count);
  i64 sum = 0, bad = 0;
  _Pragma("unroll 4")
  for (i64 i = begin + threadIdx.x; i < end; i += BLOCK) {
    const i64 length = args.length(i);
    sum += greater(length, 0ll);
    bad += length < 0;
  }
  sum = block_prefix(sum).total;
  bad = block_prefix(bad).total;
  if (threadIdx.x == 0) sums[blockIdx.x] = sum, sums[gridDim.x + blockIdx.x] = bad;
}

// The last offset is the sum of all lengths, or -1 if any was bad.
KERNEL scan_parts(OffsetsArgs args) {
  const i64* sums = args.offsets + args.count + 1;
  const i64 begin = blockIdx.x * args.part, end = lesser(begin + args.part, args.count);
  i64 carried = block_sum(sums, 0, blockIdx.x), bad = 0;
  for (i64 base = begin; base < end; base += BLOCK * ITEMS) {
    const i64 first = base + threadIdx.x * ITEMS;
    i64 mine[ITEMS], sum = 0;
    UNROLL for (int i = 0; i < ITEMS; ++i) mine[i] = first + i < end ? args.length(first + i) : 0;
    UNROLL for (int i = 0; i < ITEMS; ++i) {
      bad += mine[i] < 0;
      sum += mine[i] = greater(mine[i], 0ll);
    }
    const Prefix<i64> prefix = block_prefix(sum);
    sum = carried + prefix.before;
    UNROLL for (int i = 0; i < ITEMS; ++i) {
      if (first + i < end) args.offsets[first + i] = sum;
      sum += mine[i];
    }
    carried += prefix.total;
  }
  if (blockIdx.x != gridDim.x - 1) return;
  bad = block_prefix(bad).total + block_sum(sums, gridDim.x, gridDim.x + blockIdx.x);
  if (threadIdx.x == 0) args.offsets[args.count] = bad ? -1 : carried;
}
