// The entries of a row that a sample at some time may pick from. Each row must ascend in time.
#pragma once
#include "integers.cuh"

struct Window { i64 begin, size; };

struct EntryTimes {
  Integers times;
  const index_t* columns;  // null if there is a time for each entry, and not for each column

  DEVICE i64 operator[](i64 entry) const {
    return times[columns ? in_global_memory(columns)[entry] : entry];
  }

  // The entries of the row before `limit`, or at it if `inclusive`. Of those the latest `most`, unless that is -1.
  DEVICE Window until(Window row, i64 limit, bool inclusive, i64 most) const {
    i64 low = 0;
    for (i64 high = row.size; low < high;) {
      const i64 middle = (low + high) >> 1, time = (*this)[row.begin + middle];
      if (time < limit || (inclusive && time == limit)) low = middle + 1;
      else high = middle;
    }
    return most >= 0 && low > most ? Window{row.begin + low - most, most} : Window{row.begin, low};
  }
};
