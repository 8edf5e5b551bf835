// One pass over an array of ids that finds what the other kernels may assume about it.
//
// Threads stride over the array, and each wave reports once. Deterministic.
//
// Parameters: Id.
#include "threads.cuh"

// Into zeros.
struct Findings {
  u64 largest;   // read as unsigned, so that a negative id outranks all others
  u64 descends;  // whether any id is below the one before it
  u64 repeats;   // no id occurs more often
};

// After the findings come `tallies` counters for each array: a power of two, or none. Ids that share
// one are counted together.
KERNEL survey(const Id* ids, i64 count, Findings* findings, i64 number, i64 arrays, i64 tallies) {
  u32* seen = (u32*)(findings + arrays) + number * tallies;
  u64 largest = 0;
  u32 repeats = 0;
  bool descends = false;
  _Pragma("unroll 4")
  FOR_EACH(i, count) {
    const i64 id = ids[i];
    largest = greater(largest, (u64)id);
    descends |= id < ids[greater(i - 1, 0ll)];
  }
  if (tallies) {
    FOR_EACH(i, count) repeats = greater(repeats, atomicAdd(seen + (ids[i] & (tallies - 1)), 1u) + 1);
  }
  largest = wave_max(largest);
  repeats = wave_max(repeats);
  descends = any_lane(descends);
  if (lane_id() != 0) return;
  Findings& found = findings[number];
  atomicMax(&found.largest, largest);
  if (descends) atomicMax(&found.descends, 1ull);
  if (repeats) atomicMax(&found.repeats, (u64)repeats);
}
