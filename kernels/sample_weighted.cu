// Picks entries by weight from given rows of a CSR: a wave a row. The picks depend on the key alone.
//
// Parameters: index_t, weight_t.
#include "weighted_pick.cuh"

// A launch would end waiting for a row this long, if it started late.
constexpr i64 LONG_ROW = 1024;

struct WeightedArgs {
  const index_t *indptr, *edge_ids;
  const weight_t* weights;
  const index_t* rows;
  i64 num_rows, count;  // of the matrix, and of `rows`
  i64 fanout, replace;
  u64 key;
  u32* picks;       // positions within each row, `fanout` apart
  index_t* counts;  // of picks

  DEVICE bool is_valid(i64 position) const { return (u64)(i64)rows[position] < (u64)num_rows; }
  DEVICE i64 degree(i64 position) const { return (i64)indptr[rows[position] + 1] - indptr[rows[position]]; }

  // The position of the longest of WAVE rows if that is a long one, or else -1.
  DEVICE i64 hub_of(i64 group) const {
    const i64 position = group * WAVE + lane_id();
    const i64 mine = position < count && is_valid(position) ? degree(position) : 0, max_degree = wave_max(mine);
    return max_degree < LONG_ROW ? -1 : group * WAVE + first_lane(ballot(mine == max_degree));
  }
};

// The first waves take a hub each, and the others every row but those. A row id out of range or a bad
// weight gives a count of -1.
KERNEL sample_weighted(WeightedArgs args) {
  const i64 groups = (args.count + WAVE - 1) / WAVE;
  FOR_EACH(thread, (groups + args.count) * WAVE) {
    const i64 wave = thread / WAVE, position = wave < groups ? args.hub_of(wave) : wave - groups;
    if (position < 0) continue;
    i64 count = -1;
    if (args.is_valid(position)) {
      const WeightedRow entries{args.weights, args.edge_ids, args.indptr[args.rows[position]], args.degree(position)};
      if (wave >= groups && entries.degree >= LONG_ROW && args.hub_of(position / WAVE) == position) continue;
      u32* row_picks = args.picks + position * args.fanout;
      count = pick_weighted(entries, derive(args.key, position), args.fanout, args.replace, row_picks);
    }
    if (lane_id() == 0) args.counts[position] = (index_t)count;
  }
}
