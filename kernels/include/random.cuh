// Counter-based random numbers and uniform picks. primitives/common/random.py gives the same bits.
//
// A number depends on a chain of keys alone (seed, call, relation, row position, draw), never on
// the shape of a launch.
#pragma once
#include "portable.cuh"

// Output `counter` of the SplitMix64 stream that starts at `key`.
DEVICE u64 derive(u64 key, u64 counter) {
  u64 x = key + (counter + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

// In [0, bound), with a bias of at most bound / 2^64.
DEVICE u64 below(u64 bits, u64 bound) { return __umul64hi(bits, bound); }

// In [0, 1).
DEVICE double unit(u64 bits) { return (double)(bits >> 11) * (1.0 / 9007199254740992.0); }

constexpr int MAX_TRACED_FANOUT = 64;
constexpr int FEISTEL_ROUNDS = 12;

// What a Fisher-Yates shuffle leaves at position `draw`, found by undoing its swaps. Exact, and needs
// no memory and no other thread.
DEVICE u64 traced_shuffle(u64 key, int draw, u64 size) {
  u64 position = draw + below(derive(key, draw), size - draw);
  KEEP_ROLLED for (int swap = draw - 1; swap >= 0; --swap) {
    if (swap + below(derive(key, swap), size - swap) == position) position = swap;
  }
  return position;
}

// A keyed permutation of [0, size), at the same cost for any draw: a Feistel network over the next
// even power of two, applied until it lands in range. That takes under four turns on average, and
// ends because `position` starts in range.
DEVICE u64 feistel_shuffle(u64 key, u64 position, u64 size) {
  const int half = (65 - __clzll((i64)size - 1)) / 2;
  const u64 mask = (1ull << half) - 1;
  do {
    u64 left = position >> half, right = position & mask;
    KEEP_ROLLED for (u64 round = 0; round < FEISTEL_ROUNDS; ++round) {
      const u64 next = left ^ (derive(key, round << 32 | right) & mask);
      left = right;
      right = next;
    }
    position = left << half | right;
  } while (position >= size);
  return position;
}

// Which of a row's `degree` entries is pick number `draw`. A negative fanout takes them all.
DEVICE i64 pick_uniform(u64 row_key, i64 draw, i64 degree, i64 fanout, bool replace) {
  if (fanout < 0 || (!replace && degree <= fanout)) return draw;
  if (replace) return below(derive(row_key, draw), degree);
  if (fanout <= MAX_TRACED_FANOUT) return traced_shuffle(row_key, (int)draw, degree);
  return feistel_shuffle(row_key, draw, degree);
}
