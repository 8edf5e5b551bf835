// The points within a distance of each query, in its cloud and in the order of their ids.
//
// A wave takes a query, and each lane a list of candidates whose ids ascend. In large clouds the points are sorted
// by the cells of a grid, and a list is one of the 27 cells around the query. In small ones it is every WAVE-th point.
// One launch counts, the host allocates, and another merges the lists. Both stop at the limit. Deterministic.
//
// Parameters: scalar_t (float or double).
#include "search.cuh"
#include "threads.cuh"

constexpr int AXES = 3;              // the grid spans the first of them
constexpr double FARTHEST = 0x1p40;  // in cells; beyond it, rounding could skip one
constexpr u32 NO_POINT = 0xffffffffu;

struct Clouds {
  const scalar_t* points;  // (count, dims)
  const i64* offsets;
  i64 count, clouds, dims;
};

// A cell's key is its cloud, and then the last `bits` of its place on each axis. So no bounding box is needed,
// and cells that share a key only add candidates.
struct Grid {
  double width;  // of a cell: a little more than the distance
  i64 bits;

  // The digits of `shift` in base 3 move the cell along each axis: by 0, by 1 or by -1.
  DEVICE i64 key(const scalar_t* point, i64 dims, i64 cloud, int shift) const {
    i64 key = cloud;
    for (int axis = 0; axis < AXES && axis < dims; ++axis, shift /= 3) {
      const double place = point[axis] / width;
      const i64 cell = place == place ? (i64)floor(greater(lesser(place, FARTHEST), -FARTHEST)) : 0;
      key = key << bits | ((cell + (shift + 1) % 3 - 1) & ((1ll << bits) - 1));
    }
    return shift ? -1 : key;  // with fewer axes there are fewer cells
  }
};

struct KeyArgs {
  Clouds of;
  Grid grid;
  i64* keys;
};

KERNEL cell_keys(KeyArgs args) {
  const Clouds& of = args.of;
  FOR_EACH(i, of.count) {
    args.keys[i] = args.grid.key(of.points + i * of.dims, of.dims, row_of(of.offsets, of.clouds, i), 0);
  }
}

struct SearchArgs {
  Clouds among, queries;
  Grid grid;
  const i64 *keys, *ids;  // of the points, if they are sorted by cell
  double bound;           // squared distances below it count
  i64 limit, excludes_self;
  i64* counts;         // what the first launch writes
  const i64* offsets;  // their running sums
  i64 total;
  i64* pairs;  // (2, total): each query and point
};

// One lane's candidates, and the first of them that is left.
struct Candidates {
  const SearchArgs& args;
  i64 query, begin, end, key, at;
  u32 point;  // within the cloud
  bool is_near;

  DEVICE Candidates(const SearchArgs& args, i64 query) : args(args), query(query) {
    const i64 cloud = row_of(args.queries.offsets, args.queries.clouds, query);
    begin = args.among.offsets[cloud], end = args.among.offsets[cloud + 1];
    key = args.keys ? args.grid.key(center(), args.among.dims, cloud, lane_id()) : 0;
    at = begin + (args.keys ? count_below(args.keys + begin, end - begin, key) : lane_id());
    look();
  }
  DEVICE const scalar_t* center() const { return args.queries.points + query * args.among.dims; }
  DEVICE void advance() {
    at += args.keys ? 1 : WAVE;
    look();
  }
  DEVICE void look() {
    point = NO_POINT, is_near = false;
    if (at >= end || (args.keys && args.keys[at] != key)) return;
    const i64 id = args.keys ? args.ids[at] : at;
    scalar_t distance = 0;
    for (i64 d = 0; d < args.among.dims; ++d) {
      const scalar_t difference = args.among.points[at * args.among.dims + d] - center()[d];
      distance += product(difference, difference);  // rounded as on the host
    }
    point = (u32)(id - begin), is_near = distance < (scalar_t)args.bound && !(args.excludes_self && id == query);
  }
};

#define FOR_EACH_WAVE(i, count) for (i64 i = thread_id() / WAVE; i < (count); i += thread_count() / WAVE)

KERNEL count_near(SearchArgs args) {
  FOR_EACH_WAVE(query, args.queries.count) {
    i64 found = 0;
    for (Candidates mine(args, query); found < args.limit && any_lane(mine.point != NO_POINT); mine.advance())
      found += count_lanes(ballot(mine.is_near));
    if (lane_id() == 0) args.counts[query] = lesser(found, args.limit);
  }
}

KERNEL write_near(SearchArgs args) {
  FOR_EACH_WAVE(query, args.queries.count) {
    i64 next = args.offsets[query];
    const i64 end = args.offsets[query + 1];
    for (Candidates mine(args, query); next < end;) {
      const u32 least = ~wave_max(~mine.point);
      if (least == NO_POINT) break;
      const bool is_next = mine.is_near && mine.point == least;
      if (is_next) args.pairs[next] = query, args.pairs[args.total + next] = mine.begin + least;
      next += any_lane(is_next);
      if (is_next || !mine.is_near) mine.advance();
    }
  }
}
