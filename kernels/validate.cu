// One pass over arrays of ids that finds what the other kernels may assume about them.
//
// A launch takes one array or two. Threads stride over theirs, and each block reports once. Deterministic.
//
// Parameters: index_t.
#include "threads.cuh"

// It starts as zeros.
struct IdStats {
  u64 largest;      // read as unsigned, so that a negative id outranks all others
  u64 descends;     // whether any id is below the one before it
  u64 max_repeats;  // no id occurs more often
};

struct ValidateArgs {
  const index_t *first_ids, *second_ids;
  i64 first_count, second_count;
  i64 blocks;  // for each array
  IdStats* stats;
  i64 number, arrays;  // which of how many arrays the first is
  i64 buckets;         // counters for each array, after the stats: a power of two, or none
};

DEVICE void merge(IdStats& stats, const IdStats& more) {
  if (more.largest) atomicMax(&stats.largest, more.largest);
  if (more.descends) atomicMax(&stats.descends, more.descends);
  if (more.max_repeats) atomicMax(&stats.max_repeats, more.max_repeats);
}

KERNEL validate(ValidateArgs args) {
  __shared__ IdStats in_block;
  if (threadIdx.x == 0) in_block = {};
  __syncthreads();
  const bool is_second = blockIdx.x >= args.blocks;
  const index_t* ids = is_second ? args.second_ids : args.first_ids;
  const i64 count = is_second ? args.second_count : args.first_count, step = args.blocks * BLOCK;
  const i64 start = thread_id() - is_second * step, number = args.number + is_second;
  u64 largest = 0;
  bool descends = false;
  _Pragma("unroll 4")
  for (i64 i = start; i < count; i += step) {
    const i64 id = ids[i];
    largest = greater(largest, (u64)id);
    descends |= id < ids[greater(i - 1, 0ll)];
  }
  // Ids that fall into one bucket are counted together, so this is an upper bound.
  u32 *buckets = (u32*)(args.stats + args.arrays) + number * args.buckets, repeats = 0;
  for (i64 i = start; args.buckets && i < count; i += step) {
    repeats = greater(repeats, atomicAdd(buckets + (ids[i] & (args.buckets - 1)), 1u) + 1);
  }
  const IdStats in_wave{wave_max(largest), any_lane(descends), wave_max(repeats)};
  if (lane_id() == 0) merge(in_block, in_wave);
  __syncthreads();
  if (threadIdx.x == 0) merge(args.stats[number], in_block);
}
