// One pass over arrays of ids that finds what the other kernels may assume about them.
//
// A launch takes one array or two. Threads stride over theirs, and each block reports once. Deterministic.
//
// Parameters: Id.
#include "threads.cuh"

// Into zeros.
struct Findings {
  u64 largest;   // read as unsigned, so that a negative id outranks all others
  u64 descends;  // whether any id is below the one before it
  u64 repeats;   // no id occurs more often
};

DEVICE void note(Findings& found, const Findings& more) {
  if (more.largest) atomicMax(&found.largest, more.largest);
  if (more.descends) atomicMax(&found.descends, more.descends);
  if (more.repeats) atomicMax(&found.repeats, more.repeats);
}

// Each array has `blocks` blocks. After the findings come `tallies` counters for each array: a power of
// two, or none. Ids that share one are counted together.
KERNEL survey(const Id* first_ids, i64 first_count, const Id* second_ids, i64 second_count, i64 blocks,
              Findings* findings, i64 number, i64 arrays, i64 tallies) {
  __shared__ Findings in_block;
  if (threadIdx.x == 0) in_block = {};
  __syncthreads();
  const bool is_second = blockIdx.x >= blocks;
  const Id* ids = is_second ? second_ids : first_ids;
  const i64 count = is_second ? second_count : first_count, step = blocks * BLOCK;
  const i64 start = thread_id() - is_second * step;
  u32* seen = (u32*)(findings + arrays) + (number + is_second) * tallies;
  u64 largest = 0;
  u32 repeats = 0;
  bool descends = false;
  _Pragma("unroll 4")
  for (i64 i = start; i < count; i += step) {
    const i64 id = ids[i];
    largest = greater(largest, (u64)id);
    descends |= id < ids[greater(i - 1, 0ll)];
  }
  for (i64 i = start; tallies && i < count; i += step) {
    repeats = greater(repeats, atomicAdd(seen + (ids[i] & (tallies - 1)), 1u) + 1);
  }
  const Findings in_wave{wave_max(largest), any_lane(descends), wave_max(repeats)};
  if (lane_id() == 0) note(in_block, in_wave);
  __syncthreads();
  if (threadIdx.x == 0) note(findings[number + is_second], in_block);
}
