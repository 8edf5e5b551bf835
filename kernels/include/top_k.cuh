// A wave keeps the least keys that it has seen, one in each lane. Every lane must make these calls together.
#pragma once
#include "threads.cuh"

constexpr u64 NEVER = ~0ull;  // no key

// Ascending over the lanes: a bitonic network.
DEVICE u64 sorted(u64 key) {
  for (int run = 2; run <= WAVE; run *= 2) {
    for (int step = run / 2; step > 0; step /= 2) {
      const u64 other = shuffle_xor(key, step);
      const bool keeps_lesser = !(lane_id() & step) == !(lane_id() & run);
      key = keeps_lesser == (other < key) ? other : key;
    }
  }
  return key;
}

// The lanes hold the least keys so far, in order. Puts in each `key` that beats the worst of the `wanted`,
// and returns what that is then.
DEVICE u64 admit(u64 key, u64& held, u64 worst, int wanted) {
  while (const Lanes better = ballot(key < worst)) {
    const int from = first_lane(better);
    const u64 next = shuffle(key, from), previous = shuffle(held, greater(lane_id() - 1, 0));
    if (next < held) held = lane_id() > 0 && next < previous ? previous : next;
    if (lane_id() == from) key = NEVER;
    worst = shuffle(held, wanted - 1);
  }
  return worst;
}

// Keys that sort by distance, with NaN last, and then by an index of `index_bits` bits. A double gives up
// that many of its last bits.
DEVICE u64 distance_key(float distance, u64 index, i64) {
  return (u64)(__float_as_uint(distance) << 1 >> 1) << 32 | index;
}
DEVICE u64 distance_key(double distance, u64 index, i64 index_bits) {
  return with_bits_of<u64>(distance) << 1 >> (index_bits + 1) << index_bits | index;
}
