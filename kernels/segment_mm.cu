// Multiplies each segment of rows by a matrix of its own, and the gradient for those matrices.
//
// A block computes a TILE x TILE part of a product through shared memory, and a thread 4 x 4 of that. With
// `order`, a segment's rows are gathered and scattered in place. The gradient is summed in chunks of rows, which a
// second launch adds in order. Deterministic.
//
// Parameters: index_t, scalar_t.
constexpr int VEC = 4, ALIGN = 4;
#include "numeric.cuh"
#include "search.cuh"
#include "threads.cuh"

constexpr int TILE = 64, DEPTH = 16, THREADS_ACROSS = TILE / VEC;
static_assert(THREADS_ACROSS * THREADS_ACROSS == BLOCK, "a thread has VEC x VEC values of the tile");

struct ProductArgs {
  const scalar_t* rows;      // (num_rows, inner)
  const scalar_t* matrices;  // (segments, inner, outer), for `multiply`
  const scalar_t* others;    // (num_rows, outer), for `outer_products`
  const i64* offsets;
  const index_t* order;  // the rows, segment by segment; null if they lie so already
  i64 num_rows, segments, inner, outer;
  i64 chunk;        // rows, for `outer_products`
  acc_t* partials;  // (chunks, inner, outer)
  scalar_t* out;

  DEVICE i64 row_at(i64 position) const { return order ? order[position] : position; }
  // Clamped, since lengths that changed behind torch's back are not checked again.
  DEVICE i64 end_of(i64 segment) const { return lesser(offsets[segment + 1], num_rows); }
};

using Staged = acc_t[DEPTH][TILE + VEC];  // the padding spreads a transposed write over the banks

DEVICE i64 tiles_of(i64 count) { return (count + TILE - 1) / TILE; }

// Adds left^T right to a thread's values. Waits before and after, so the caller may stage freely.
DEVICE void accumulate(const Staged& left, const Staged& right, Vec<acc_t> (&sums)[VEC]) {
  __syncthreads();
  UNROLL for (int d = 0; d < DEPTH; ++d) {
    const Vec<acc_t> a = load(left[d] + threadIdx.x / THREADS_ACROSS * VEC);
    const Vec<acc_t> b = load(right[d] + threadIdx.x % THREADS_ACROSS * VEC);
    UNROLL for (int i = 0; i < VEC; ++i) {
      UNROLL for (int j = 0; j < VEC; ++j) sums[i].at[j] += a.at[i] * b.at[j];
    }
  }
  __syncthreads();
}

// Stages columns first..first + TILE of the rows that `row_at(0..DEPTH)` gives, where -1 stands for zeros.
template <class RowAt> DEVICE void stage(const scalar_t* table, i64 width, i64 first, RowAt row_at, Staged& to) {
  const i64 column = first + threadIdx.x % TILE;
  UNROLL for (int i = 0; i < DEPTH * TILE / BLOCK; ++i) {
    const int d = i * (BLOCK / TILE) + threadIdx.x / TILE;
    const i64 row = row_at(d);
    to[d][threadIdx.x % TILE] = row >= 0 && column < width ? widen(table[row * width + column]) : 0;
  }
}

KERNEL multiply(ProductArgs args) {
  __shared__ __attribute__((aligned(16))) Staged left, right;
  __shared__ i64 rows[TILE];
  const SegmentTiles tiles{args.offsets, args.segments, TILE};
  const i64 across = tiles_of(args.outer), tile = quotient(blockIdx.x, across);
  const i64 column = (blockIdx.x - tile * across) * TILE;
  const i64 segment = tiles.segment_of(tile), first = tiles.first_item(segment, tile), end = args.end_of(segment);
  if (first < 0 || first >= end) return;
  if (threadIdx.x < TILE) rows[threadIdx.x] = first + threadIdx.x < end ? args.row_at(first + threadIdx.x) : -1;
  __syncthreads();

  Vec<acc_t> sums[VEC] = {};
  for (i64 base = 0; base < args.inner; base += DEPTH) {
    const i64 inner = base + threadIdx.x % DEPTH;
    UNROLL for (int i = 0; i < DEPTH * TILE / BLOCK; ++i) {
      const int at = i * (BLOCK / DEPTH) + threadIdx.x / DEPTH;
      const bool exists = rows[at] >= 0 && inner < args.inner;
      left[threadIdx.x % DEPTH][at] = exists ? widen(args.rows[rows[at] * args.inner + inner]) : 0;
    }
    const auto matrix_row = [&](int d) { return base + d < args.inner ? segment * args.inner + base + d : -1; };
    stage(args.matrices, args.outer, column, matrix_row, right);
    accumulate(left, right, sums);
  }
  UNROLL for (int i = 0; i < VEC; ++i) {
    const i64 row = rows[threadIdx.x / THREADS_ACROSS * VEC + i], at = column + threadIdx.x % THREADS_ACROSS * VEC;
    if (row < 0) continue;
    if (args.outer % VEC == 0) {
      if (at < args.outer) store_scalars(args.out + row * args.outer + at, sums[i]);
      continue;
    }
    UNROLL for (int j = 0; j < VEC; ++j) {
      if (at + j < args.outer) narrow(sums[i].at[j], args.out[row * args.outer + at + j]);
    }
  }
}

KERNEL outer_products(ProductArgs args) {
  __shared__ __attribute__((aligned(16))) Staged left, right;
  const SegmentTiles chunks{args.offsets, args.segments, args.chunk};
  const i64 across = tiles_of(args.outer), tiles = tiles_of(args.inner) * across;
  const i64 chunk = quotient(blockIdx.x, tiles), tile = blockIdx.x - chunk * tiles;
  const i64 inner = tile / across * TILE, outer = tile % across * TILE;
  const i64 segment = chunks.segment_of(chunk), first = chunks.first_item(segment, chunk);
  const i64 end = first < 0 ? first : lesser(first + args.chunk, args.end_of(segment));

  Vec<acc_t> sums[VEC] = {};
  for (i64 base = first; base < end; base += DEPTH) {
    const auto row_at = [&](int d) { return base + d < end ? args.row_at(base + d) : -1; };
    stage(args.rows, args.inner, inner, row_at, left);
    stage(args.others, args.outer, outer, row_at, right);
    accumulate(left, right, sums);
  }
  UNROLL for (int i = 0; i < VEC; ++i) {
    UNROLL for (int j = 0; j < VEC; ++j) {
      const i64 row = inner + threadIdx.x / THREADS_ACROSS * VEC + i;
      const i64 column = outer + threadIdx.x % THREADS_ACROSS * VEC + j;
      if (row >= args.inner || column >= args.outer) continue;
      args.partials[(chunk * args.inner + row) * args.outer + column] = sums[i].at[j];
    }
  }
}

KERNEL sum_chunks(ProductArgs args) {
  const SegmentTiles chunks{args.offsets, args.segments, args.chunk};
  const i64 size = args.inner * args.outer, total = args.num_rows / args.chunk + args.segments;
  FOR_EACH(at, args.segments * size) {
    const i64 segment = at / size, end = lesser(chunks.first_tile(segment + 1), total);
    acc_t sum = 0;
    for (i64 chunk = greater(chunks.first_tile(segment), 0ll); chunk < end; ++chunk) {
      sum += args.partials[chunk * size + at - segment * size];
    }
    narrow(sum, args.out[at]);
  }
}
