// COO to CSR by a stable radix sort of the row ids, and the way back.
//
// A pass sorts by one digit in three launches: count the digits of each tile, scan each digit's
// counts, scatter. The column and the edge id ride along, narrowed to Carry between passes:
// streaming them is cheaper than one gather at the end. A block takes a tile of BLOCK * ITEMS
// entries, and a wave a contiguous part of it. A small matrix takes `sort_small` alone. Deterministic.
//
// Parameters: Id, Carry (u32 where every id fits, else u64), ITEMS, MAX_DIGIT_BITS.
#include "search.cuh"
#include "threads.cuh"

constexpr int TILE = BLOCK * ITEMS;
constexpr int MAX_DIGITS = 1 << MAX_DIGIT_BITS;
constexpr int DIGITS_A_THREAD = MAX_DIGITS / BLOCK;
static_assert(MAX_DIGITS % BLOCK == 0 && TILE <= 65535, "ranks are kept in 16 bits");

DEVICE int place_in_tile(int item) { return (wave_id() * ITEMS + item) * WAVE + lane_id(); }

// The first pass reads Id and the last writes it; all else is Carry. Past the end come the largest
// keys, which sort last and are never written. No array at all stands for 0, 1, 2...
DEVICE void load_tile(const void* array, bool is_id, i64 start, int size, Carry (&to)[ITEMS]) {
#define LOAD_EACH(value)                             \
  UNROLL for (int item = 0; item < ITEMS; ++item) {  \
    const int place = place_in_tile(item);           \
    to[item] = place < size ? (value) : ~(Carry)0;   \
  }
  if (!array) {
    LOAD_EACH((Carry)(start + place))
  } else if (is_id) {
    LOAD_EACH((Carry)((const Id*)array + start)[place])
  } else {
    LOAD_EACH(((const Carry*)array + start)[place])
  }
#undef LOAD_EACH
}

KERNEL count_digits(const void* rows, i64 first_pass, i64 entries, i64 shift, i64 bits, Carry* counts) {
  __shared__ u32 histogram[MAX_DIGITS];
  const int digits = 1 << bits;
  const i64 start = (i64)blockIdx.x * TILE;
  const int size = (int)lesser(entries - start, (i64)TILE);
  Carry keys[ITEMS];
  load_tile(rows, first_pass, start, size, keys);
  for (int digit = threadIdx.x; digit < digits; digit += BLOCK) histogram[digit] = 0;
  __syncthreads();
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    if (place_in_tile(item) < size) atomicAdd(histogram + (keys[item] >> shift & (digits - 1)), 1u);
  }
  __syncthreads();
  for (int digit = threadIdx.x; digit < digits; digit += BLOCK) {
    counts[(i64)digit * (gridDim.x + 1) + blockIdx.x] = histogram[digit];
  }
}

// A block a digit. Its counts become what the tiles before hold, followed by the total.
KERNEL scan_counts(Carry* counts, i64 tiles) {
  counts += blockIdx.x * (tiles + 1);
  Carry carried = 0;
  for (i64 base = 0; base < tiles; base += BLOCK * 4) {
    const i64 first = base + threadIdx.x * 4;
    Carry mine[4], sum = 0;
    UNROLL for (int i = 0; i < 4; ++i) sum += mine[i] = first + i < tiles ? counts[first + i] : 0;
    const Prefix<Carry> prefix = block_prefix(sum);
    sum = carried + prefix.before;
    UNROLL for (int i = 0; i < 4; ++i) {
      if (first + i < tiles) counts[first + i] = sum;
      sum += mine[i];
    }
    carried += prefix.total;
  }
  if (threadIdx.x == 0) counts[tiles] = carried;
}

DEVICE Lanes lanes_with_digit(u32 digit, int bits) {
  Lanes same = ~(Lanes)0;
  UNROLL for (int bit = 0; bit < MAX_DIGIT_BITS; ++bit) {
    if (bit >= bits) break;
    const bool set = digit >> bit & 1;
    same &= ballot(set) ^ (set ? 0 : ~(Lanes)0);
  }
  return same;
}

// Counts each lane's digit in `seen`, which is the wave's own, and returns the count before it.
template <class V> DEVICE u32 take_rank(V* seen, u32 digit, int bits, bool counts = true) {
  const Lanes same = lanes_with_digit(digit, bits) & ballot(counts);
  const int earlier = count_lanes((Lanes)(same & lanes_before()));
  const u32 rank = seen[digit] + earlier;
  wave_sync();
  if (counts && earlier == 0) seen[digit] = rank + count_lanes(same);
  wave_sync();
  return rank;
}

// Sorts the tile in shared memory first, so that each digit's entries leave as one run. The columns
// and then the edge ids are written to `sorted_pairs`, which a later pass is given as `cols`.
KERNEL scatter(const void* rows, const void* cols, const void* edge_ids, i64 first_pass, i64 last_pass,
               i64 entries, i64 shift, i64 bits, const Carry* counts, Carry* sorted_rows,
               void* sorted_pairs) {
  __shared__ Carry staged[TILE];
  __shared__ u16 wave_starts[WAVES][MAX_DIGITS];
  __shared__ Carry digit_targets[MAX_DIGITS];
  const int digits = 1 << bits;
  const i64 start = (i64)blockIdx.x * TILE;
  const int size = (int)lesser(entries - start, (i64)TILE);

  // Rank each entry among those of its wave with the same digit.
  Carry values[ITEMS];
  u32 ranks[ITEMS];
  load_tile(rows, first_pass, start, size, values);
  u16* seen = wave_starts[wave_id()];
  for (int digit = lane_id(); digit < MAX_DIGITS; digit += WAVE) seen[digit] = 0;
  wave_sync();
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    ranks[item] = take_rank(seen, values[item] >> shift & (digits - 1), (int)bits);
  }
  __syncthreads();

  // Find where each wave's share of each digit starts in the tile, and the tile's in the output.
  u32 in_tile = 0;
  Carry in_all = 0, totals[DIGITS_A_THREAD], earlier_tiles[DIGITS_A_THREAD];
  UNROLL for (int i = 0; i < DIGITS_A_THREAD; ++i) {
    const int digit = threadIdx.x * DIGITS_A_THREAD + i;
    const i64 row = (i64)digit * (gridDim.x + 1);
    earlier_tiles[i] = digit < digits ? counts[row + blockIdx.x] : 0;
    in_all += totals[i] = digit < digits ? counts[row + gridDim.x] : 0;
    UNROLL for (int wave = 0; wave < WAVES; ++wave) in_tile += wave_starts[wave][digit];
  }
  in_tile = block_prefix(in_tile).before;
  in_all = block_prefix(in_all).before;
  UNROLL for (int i = 0; i < DIGITS_A_THREAD; ++i) {
    const int digit = threadIdx.x * DIGITS_A_THREAD + i;
    digit_targets[digit] = in_all + earlier_tiles[i] - in_tile;
    in_all += totals[i];
    UNROLL for (int wave = 0; wave < WAVES; ++wave) {
      const u32 count = wave_starts[wave][digit];
      wave_starts[wave][digit] = in_tile;
      in_tile += count;
    }
  }
  __syncthreads();

  // Move the three arrays, each through shared memory. The next one is loaded meanwhile.
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    ranks[item] += seen[values[item] >> shift & (digits - 1)];
    staged[ranks[item]] = values[item];
  }
  load_tile(cols, first_pass, start, size, values);
  __syncthreads();
  Carry targets[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    const int place = item * BLOCK + threadIdx.x;
    const Carry row = staged[place];
    targets[item] = digit_targets[row >> shift & (digits - 1)] + place;
    if (place < size) sorted_rows[targets[item]] = row;
  }
  UNROLL for (int array = 0; array < 2; ++array) {
    __syncthreads();
    UNROLL for (int item = 0; item < ITEMS; ++item) staged[ranks[item]] = values[item];
    if (array == 0) load_tile(first_pass ? edge_ids : (const Carry*)cols + entries, first_pass, start, size, values);
    __syncthreads();
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      const int place = item * BLOCK + threadIdx.x;
      if (place >= size) break;
      if (last_pass) ((Id*)sorted_pairs + array * entries)[targets[item]] = (Id)staged[place];
      else ((Carry*)sorted_pairs + array * entries)[targets[item]] = staged[place];
    }
  }
}

// Calls `visit(entry, row)` for this wave's share of the entries, in order. Past the end the row is ~0.
template <class Visit> DEVICE void walk_share(const Id* rows, u32 entries, Visit visit) {
  constexpr u32 ROUND = WAVE * ITEMS;
  const u32 share = (entries + WAVES * ROUND - 1) / (WAVES * ROUND) * ROUND;
  for (u32 base = wave_id() * share; base < lesser((wave_id() + 1) * share, entries); base += ROUND) {
    u32 loaded[ITEMS];
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      const u32 entry = base + item * WAVE + lane_id();
      loaded[item] = entry < entries ? (u32)rows[entry] : ~0u;
    }
    UNROLL for (int item = 0; item < ITEMS; ++item) visit(base + item * WAVE + lane_id(), loaded[item]);
  }
}

// The whole conversion, where launches would cost more than the work. A block takes 2^bits rows, and
// reads all entries twice: to count its own, and to place them. `cols` has the column of each entry;
// or, given `col_count`, it is the indptr of the matrix to transpose. `out` is the indptr, the
// columns and the edge ids.
KERNEL sort_small(const Id* rows, const Id* cols, i64 col_count, const Id* edge_ids, i64 entries,
                  i64 row_count, i64 bits, Id* out) {
  __shared__ u32 wave_starts[WAVES][MAX_DIGITS];
  Id *sorted_cols = out + row_count + 1, *order = sorted_cols + entries;
  const u32 digits = 1u << bits, first_row = blockIdx.x << bits;
  u32 *seen = wave_starts[wave_id()], below = 0;
  for (int digit = lane_id(); digit < MAX_DIGITS; digit += WAVE) seen[digit] = 0;
  wave_sync();
  walk_share(rows, (u32)entries, [&](u32, u32 row) {
    below += row < first_row;
    if (row - first_row < digits) atomicAdd(seen + (row - first_row), 1u);
  });
  const u32 begin = block_prefix(below).total;

  u32 at = 0;
  UNROLL for (int i = 0; i < DIGITS_A_THREAD; ++i) {
    UNROLL for (int wave = 0; wave < WAVES; ++wave) at += wave_starts[wave][threadIdx.x * DIGITS_A_THREAD + i];
  }
  const Prefix<u32> prefix = block_prefix(at);
  at = begin + prefix.before;
  UNROLL for (int i = 0; i < DIGITS_A_THREAD; ++i) {
    const u32 digit = threadIdx.x * DIGITS_A_THREAD + i;
    if (digit < digits && first_row + digit <= row_count) out[first_row + digit] = at;
    UNROLL for (int wave = 0; wave < WAVES; ++wave) {
      const u32 count = wave_starts[wave][digit];
      wave_starts[wave][digit] = at;
      at += count;
    }
  }
  __syncthreads();

  walk_share(rows, (u32)entries, [&](u32 entry, u32 row) {
    const bool is_mine = row - first_row < digits;
    if (!any_lane(is_mine)) return;
    const u32 place = take_rank(seen, row & (digits - 1), (int)bits, is_mine);
    if (is_mine) order[place] = entry;
  });
  __syncthreads();
  for (u32 place = begin + threadIdx.x; place < begin + prefix.total; place += BLOCK) {
    const Id entry = order[place];
    sorted_cols[place] = col_count ? (Id)row_of(cols, col_count, entry) : cols[entry];
    if (edge_ids) order[place] = edge_ids[entry];
  }
}

// A search a row costs the same however the empty rows lie.
KERNEL compress_rows(const void* sorted_rows, i64 is_id, i64 entries, i64 rows, Id* indptr) {
  FOR_EACH(row, rows + 1) {
    indptr[row] = (Id)(is_id ? count_below((const Id*)sorted_rows, entries, row)
                             : count_below((const Carry*)sorted_rows, entries, row));
  }
}

KERNEL expand_rows(const Id* indptr, i64 rows, i64 entries, Id* out) {
  FOR_EACH(entry, entries) out[entry] = (Id)row_of(indptr, rows, entry);
}
