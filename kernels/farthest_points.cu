// Farthest point sampling: each pick is the point farthest from all picks before it.
//
// A block takes a cloud, and its threads stride over the points. Of equally far points the first is
// picked. Deterministic.
//
// Parameters: scalar_t (float or double).
#include "top_k.cuh"

struct FarthestArgs {
  const scalar_t* points;             // (points, dims)
  const i64 *offsets, *pick_offsets;  // where each cloud's points and picks start
  const i64* starts;                  // within each cloud
  i64 dims;
  i64 index_bits;       // enough for a position within any cloud
  scalar_t* distances;  // from each point to the nearest pick so far
  i64* out;
};

KERNEL farthest_points(FarthestArgs args) {
  __shared__ u64 by_wave[2][WAVES];  // steps take turns, so one barrier serves a step
  const i64 begin = args.offsets[blockIdx.x], count = args.offsets[blockIdx.x + 1] - begin;
  const i64 first_pick = args.pick_offsets[blockIdx.x], picks = args.pick_offsets[blockIdx.x + 1] - first_pick;
  const scalar_t* points = args.points + begin * args.dims;
  scalar_t* distances = args.distances + begin;
  const u64 mask = (1ull << args.index_bits) - 1;
  i64 pick = args.starts[blockIdx.x];
  for (i64 step = 0; step < picks; ++step) {
    if (threadIdx.x == 0) args.out[first_pick + step] = begin + pick;
    u64 best = 0;
    for (i64 point = threadIdx.x; point < count; point += BLOCK) {
      const scalar_t known = step ? distances[point] : 0;
      scalar_t distance = 0;
      for (i64 d = 0; d < args.dims; ++d) {
        const scalar_t difference = points[point * args.dims + d] - points[pick * args.dims + d];
        distance += difference * difference;
      }
      if (step == 0 || distance < known) distances[point] = distance;
      else distance = known;
      best = greater(best, distance_key(distance > 0 ? distance : 0, mask - point, args.index_bits));
    }
    best = wave_max(best);
    if (lane_id() == 0) by_wave[step & 1][wave_id()] = best;
    __syncthreads();
    UNROLL for (int wave = 0; wave < WAVES; ++wave) best = greater(best, by_wave[step & 1][wave]);
    pick = mask - (best & mask);
  }
}
