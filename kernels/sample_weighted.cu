// Picks entries by weight from given rows of a CSR: a wave a row. The picks depend on the key alone.
//
// Parameters: Id, Weight.
#include "weighted_pick.cuh"

// A launch would end waiting for a row this long, if it started late.
constexpr i64 LONG_ROW = 1024;

struct Asked {
  const Id *indptr, *rows;
  i64 limit, count;

  DEVICE bool is_valid(i64 position) const { return (u64)(i64)rows[position] < (u64)limit; }
  DEVICE i64 degree(i64 position) const { return (i64)indptr[rows[position] + 1] - indptr[rows[position]]; }

  // The position of the longest of WAVE rows if that is a long one, or else -1.
  DEVICE i64 hub_of(i64 group) const {
    const i64 position = group * WAVE + lane_id();
    const i64 mine = position < count && is_valid(position) ? degree(position) : 0, longest = wave_max(mine);
    return longest < LONG_ROW ? -1 : group * WAVE + first_lane(ballot(mine == longest));
  }
};

// The first waves take a hub each, and the others every row but those. A row id out of range or a bad
// weight gives a count of -1.
KERNEL sample_weighted(const Id* indptr, i64 limit, const Id* edge_ids, const Weight* weights,
                       const Id* rows, i64 row_count, i64 fanout, i64 replace, u64 key, u32* picks,
                       Id* counts) {
  const Asked asked{indptr, rows, limit, row_count};
  const i64 groups = (row_count + WAVE - 1) / WAVE;
  FOR_EACH(thread, (groups + row_count) * WAVE) {
    const i64 wave = thread / WAVE, position = wave < groups ? asked.hub_of(wave) : wave - groups;
    if (position < 0) continue;
    i64 count = -1;
    if (asked.is_valid(position)) {
      const WeightedRow entries{weights, edge_ids, indptr[rows[position]], asked.degree(position)};
      if (wave >= groups && entries.degree >= LONG_ROW && asked.hub_of(position / WAVE) == position) continue;
      count = pick_weighted(entries, derive(key, position), fanout, replace, picks + position * fanout);
    }
    if (lane_id() == 0) counts[position] = (Id)count;
  }
}
