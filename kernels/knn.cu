// The k nearest points of each query within its segment, by brute force, with no matrix of distances.
//
// A block takes a tile of queries and passes the segment's points through shared memory. A wave has
// QUERIES of them. Its lanes take a point each, and hold each query's nearest so far, so a k beyond WAVE takes
// several rounds. Of equally near points the first counts, and -1 stands for those that a segment lacks. Deterministic.
//
// Parameters: scalar_t (float or double), QUERIES.
#include "search.cuh"
#include "top_k.cuh"

constexpr int TILE_QUERIES = WAVES * QUERIES, TILE_POINTS = 128, TILE_DIMS = 16;
constexpr int POINTS = TILE_POINTS / WAVE;  // for each lane

struct KnnArgs {
  const scalar_t *points, *queries;
  const i64 *point_offsets, *query_offsets;
  i64 segments, dims, k;
  i64 index_bits;     // enough for a position within any segment
  i64 excludes_self;  // the queries are the points, and none is its own neighbour
  i64* neighbors;     // (queries, k)
};

// Copies `dims` columns of `count` rows, transposed. Rows past `count` are left as they were.
template <int ROWS>
DEVICE void stage(const scalar_t* rows, i64 width, int count, int dims, scalar_t (&tile)[TILE_DIMS][ROWS + 1]) {
  for (int at = threadIdx.x; at < count * dims; at += BLOCK) {
    const int row = at / dims, dim = at - row * dims;
    tile[dim][row] = rows[row * width + dim];
  }
}

KERNEL knn(KnnArgs args) {
  __shared__ scalar_t points[TILE_DIMS][TILE_POINTS + 1], queries[TILE_DIMS][TILE_QUERIES + 1];
  const SegmentTiles tiles{args.query_offsets, args.segments, TILE_QUERIES};
  const i64 segment = tiles.segment_of(blockIdx.x), first_query = tiles.first_item(segment, blockIdx.x);
  const i64 begin = args.point_offsets[segment], count = args.point_offsets[segment + 1] - begin;
  const int num_queries = (int)lesser(args.query_offsets[segment + 1] - first_query, (i64)TILE_QUERIES);
  if (num_queries <= 0) return;
  const int mine = wave_id() * QUERIES;

  u64 least_key[QUERIES] = {};  // the earlier rounds took all keys below it
  for (i64 found = 0; found < args.k; found += WAVE) {
    const int wanted = (int)lesser(args.k - found, (i64)WAVE);
    u64 held[QUERIES], worst[QUERIES];
    UNROLL for (int q = 0; q < QUERIES; ++q) held[q] = worst[q] = NEVER;
    for (i64 base = 0; base < count; base += TILE_POINTS) {
      const int num_points = (int)lesser(count - base, (i64)TILE_POINTS);
      scalar_t distances[QUERIES][POINTS] = {};
      for (i64 dim = 0; dim < args.dims; dim += TILE_DIMS) {
        const int dims = (int)lesser(args.dims - dim, (i64)TILE_DIMS);
        __syncthreads();
        stage<TILE_POINTS>(args.points + (begin + base) * args.dims + dim, args.dims, num_points, dims, points);
        stage<TILE_QUERIES>(args.queries + first_query * args.dims + dim, args.dims, num_queries, dims, queries);
        __syncthreads();
        for (int d = 0; d < dims; ++d) {
          UNROLL for (int q = 0; q < QUERIES; ++q) {
            UNROLL for (int p = 0; p < POINTS; ++p) {
              const scalar_t difference = points[d][p * WAVE + lane_id()] - queries[d][mine + q];
              distances[q][p] += difference * difference;
            }
          }
        }
      }
      UNROLL for (int q = 0; q < QUERIES; ++q) {
        if (mine + q >= num_queries) continue;
        UNROLL for (int p = 0; p < POINTS; ++p) {
          const i64 point = base + p * WAVE + lane_id();
          const bool is_self = args.excludes_self && begin + point == first_query + mine + q;
          u64 key = distance_key(distances[q][p], point, args.index_bits);
          if (point >= count || is_self || key < least_key[q]) key = NEVER;
          if (p == 0 && base == 0) worst[q] = shuffle(held[q] = sorted(key), wanted - 1);
          else worst[q] = admit(key, held[q], worst[q], wanted);
        }
      }
    }
    UNROLL for (int q = 0; q < QUERIES; ++q) {
      if (mine + q >= num_queries) continue;
      i64* out = args.neighbors + (first_query + mine + q) * args.k + found;
      const i64 point = begin + (i64)(held[q] & ((1ull << args.index_bits) - 1));
      if (lane_id() < wanted) out[lane_id()] = held[q] == NEVER ? -1 : point;
      least_key[q] = worst[q] + (worst[q] != NEVER);
    }
  }
}
