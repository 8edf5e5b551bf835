// Binary searches.
#pragma once
#include "portable.cuh"

// How many of the ascending values[0..count) are below `bound`.
template <class Array> DEVICE i64 count_below(Array values, i64 count, i64 bound) {
  i64 low = 0;
  while (low < count) {
    const i64 middle = (low + count) >> 1;
    if ((i64)values[middle] < bound) low = middle + 1;
    else count = middle;
  }
  return low;
}

// The row that holds `entry`. Always one of the rows, whatever `indptr` holds.
template <class V> DEVICE i64 row_of(const V* indptr, i64 rows, i64 entry) {
  return count_below(indptr + 1, rows - 1, entry + 1);
}

// Segments are split into tiles of `length` items with no table of tiles. Segment s has the tiles from
// offsets[s] / length + s on, so there are total / length + segments of them, and some are empty.
struct SegmentTiles {
  const i64* offsets;
  i64 segments, length;

  DEVICE i64 first_tile(i64 segment) const { return offsets[segment] / length + segment; }
  DEVICE i64 segment_of(i64 tile) const {
    i64 low = 0;
    for (i64 high = segments; high - low > 1;) {
      const i64 middle = (low + high) >> 1;
      if (first_tile(middle) <= tile) low = middle;
      else high = middle;
    }
    return low;
  }
  DEVICE i64 first_item(i64 segment, i64 tile) const {
    return offsets[segment] + (tile - first_tile(segment)) * length;
  }
};

// The first entry at (row, column) of a CSR whose rows ascend, or -1.
template <class V> DEVICE i64 find_entry(const V* indptr, const V* indices, i64 row, i64 column) {
  const i64 begin = indptr[row], end = indptr[row + 1];
  const i64 entry = begin + count_below(indices + begin, end - begin, column);
  return entry < end && indices[entry] == column ? entry : -1;
}
