// A thread's position, and sums and ranks over a wave or a block.
#pragma once
#include "portable.cuh"

constexpr int WAVES = BLOCK / WAVE;

template <class V> DEVICE V lesser(V a, V b) { return b < a ? b : a; }
template <class V> DEVICE V greater(V a, V b) { return a < b ? b : a; }

// Dividing in 64 bits takes several times as long. `b` must be below 2^32.
DEVICE i64 quotient(i64 a, i64 b) { return a >> 32 ? a / b : (u32)a / (u32)b; }

DEVICE int lane_id() { return threadIdx.x % WAVE; }
DEVICE int wave_id() { return threadIdx.x / WAVE; }
DEVICE i64 thread_id() { return (i64)blockIdx.x * BLOCK + threadIdx.x; }
DEVICE i64 thread_count() { return (i64)gridDim.x * BLOCK; }

// HIP refuses a launch of 2^32 threads. So a kernel strides over a capped grid; or, where the loop
// would cost too many registers, is launched in parts and told its `first_thread`.
#define FOR_EACH(i, count) for (i64 i = thread_id(); i < (count); i += thread_count())

DEVICE int count_lanes(u32 lanes) { return __popc(lanes); }
DEVICE int count_lanes(u64 lanes) { return __popcll(lanes); }
DEVICE Lanes lanes_before() { return ((Lanes)1 << lane_id()) - 1; }
DEVICE int first_lane(Lanes lanes) { return count_lanes((Lanes)((lanes - 1) & ~lanes)); }
DEVICE bool any_lane(bool vote) { return ballot(vote) != 0; }

// The sum over each aligned group of `lanes` lanes, in every lane of the group.
template <class V> DEVICE V group_sum(V value, int lanes) {
  for (int step = 1; step < lanes; step *= 2) value += shuffle_xor(value, step);
  return value;
}

template <class V> DEVICE V wave_max(V value) {
  for (int step = 1; step < WAVE; step *= 2) value = greater(value, shuffle_xor(value, step));
  return value;
}

// The sum over this lane and those before it.
template <class V> DEVICE V wave_running_sum(V value) {
  for (int step = 1; step < WAVE; step *= 2) {
    const V earlier = shuffle(value, greater(lane_id() - step, 0));
    if (lane_id() >= step) value += earlier;
  }
  return value;
}

// An exclusive prefix sum over a block, and the block's total.
template <class V> struct Prefix { V before, total; };

// `in_wave` is the sum up to this thread; the last lane's `through` is the wave's.
template <class V> DEVICE Prefix<V> across_waves(V in_wave, V through) {
  __shared__ V sums[WAVES];
  __syncthreads();  // a previous call may still be reading
  if (lane_id() == WAVE - 1) sums[wave_id()] = through;
  __syncthreads();
  Prefix<V> prefix{in_wave, 0};
  UNROLL for (int wave = 0; wave < WAVES; ++wave) {
    if (wave < wave_id()) prefix.before += sums[wave];
    prefix.total += sums[wave];
  }
  return prefix;
}

template <class V> DEVICE Prefix<V> block_prefix(V value) {
  const V through = wave_running_sum(value);
  return across_waves<V>(through - value, through);
}

DEVICE Prefix<u32> block_rank(bool flag) {
  const Lanes flags = ballot(flag);
  return across_waves<u32>(count_lanes((Lanes)(flags & lanes_before())), count_lanes(flags));
}

// The sum of values[begin..end), in every thread. This is how a block learns its offset in a scan
// from the totals of an earlier launch: blocks never wait on each other.
template <class V> DEVICE V block_sum(const V* values, i64 begin, i64 end) {
  V sum = 0;
  for (i64 i = begin + threadIdx.x; i < end; i += BLOCK) sum += values[i];
  return block_prefix(sum).total;
}
