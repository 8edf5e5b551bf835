// LABOR with an exact fanout, as GraphBolt has it: each seed picks the entries whose noise over weight is least.
//
// A wave takes a seed, so the fanout is at most WAVE. sample_rows.cu then writes the picks out.
//
// Parameters: index_t, weight_t.
#include "integers.cuh"
#include "shared_noise.cuh"
#include "top_k.cuh"
#include "weights.cuh"

struct LeastArgs {
  const index_t *indptr, *edge_ids, *rows;
  Integers indices;
  const weight_t* weights;  // null for ones
  i64 num_rows, count, fanout;
  Noise noise;
  u32* picks;       // positions in each row, ascending; the rows are `fanout` apart
  index_t* counts;  // -1 for a row that is out of range or has a bad weight
};

KERNEL least_noise(LeastArgs args) {
  for (i64 seed = thread_id() / WAVE; seed < args.count; seed += thread_count() / WAVE) {
    const i64 row = args.rows[seed];
    bool is_bad = (u64)row >= (u64)args.num_rows;
    const i64 begin = is_bad ? 0 : args.indptr[row], degree = is_bad ? 0 : args.indptr[row + 1] - begin;
    const WeightedRow weights{args.weights, args.edge_ids, begin, degree};
    u64 held = NEVER, worst = NEVER;
    for (i64 first = 0; first < degree; first += WAVE) {
      const i64 at = first + lane_id();
      const weight_acc_t weight = args.weights ? weights[at] : at < degree;
      is_bad |= is_bad_weight(weight);
      const u64 key = weight > 0 ? distance_key(args.noise.of(args.indices[begin + at]) / weight, at, 32) : NEVER;
      if (first == 0) worst = shuffle(held = sorted(key), (int)args.fanout - 1);
      else worst = admit(key, held, worst, (int)args.fanout);
    }
    const u64 pick = sorted(lane_id() < args.fanout && held != NEVER ? (u32)held : NEVER);
    const int count = count_lanes(ballot(pick != NEVER));
    if (pick != NEVER) args.picks[seed * args.fanout + lane_id()] = (u32)pick;
    if (any_lane(is_bad)) args.counts[seed] = -1;
    else args.counts[seed] = count;
  }
}
