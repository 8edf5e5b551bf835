// Binary searches.
#pragma once
#include "portable.cuh"

// How many of the ascending values[0..count) are below `bound`.
template <class V> DEVICE i64 count_below(const V* values, i64 count, i64 bound) {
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
