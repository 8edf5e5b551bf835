// COO to CSR by a stable radix sort of the row ids, and the way back.
//
// A pass sorts by one digit in three launches: count the digits of each tile, scan each digit's
// counts, scatter. The column and the edge id ride along, narrowed to carry_t between passes:
// streaming them is cheaper than one gather at the end. A block takes a tile of BLOCK * ITEMS
// entries, and a wave a contiguous part of it. A small matrix takes `sort_small` alone. Deterministic.
//
// Parameters: index_t, carry_t (u32 where every id fits, else u64), ITEMS, MAX_DIGIT_BITS.
#include "search.cuh"
#include "threads.cuh"

constexpr int TILE = BLOCK * ITEMS;
constexpr int MAX_DIGITS = 1 << MAX_DIGIT_BITS;
constexpr int DIGITS_A_THREAD = MAX_DIGITS / BLOCK;
static_assert(MAX_DIGITS % BLOCK == 0 && TILE <= 65535, "ranks are kept in 16 bits");

DEVICE int position_in_tile(int item) { return (wave_id() * ITEMS + item) * WAVE + lane_id(); }

// The first pass reads index_t and the last writes it; all else is carry_t. Past the end come the largest
// keys, which sort last and are never written. No array at all stands for 0, 1, 2...
DEVICE void load_tile(const void* array, bool is_id, i64 start, int size, carry_t (&to)[ITEMS]) {
#define LOAD_EACH(value)                             \
  UNROLL for (int item = 0; item < ITEMS; ++item) {  \
    const int position = position_in_tile(item);           \
    to[item] = position < size ? (value) : ~(carry_t)0;   \
  }
  if (!array) {
    LOAD_EACH((carry_t)(start + position))
  } else if (is_id) {
    LOAD_EACH((carry_t)((const index_t*)array + start)[position])
  } else {
    LOAD_EACH(((const carry_t*)array + start)[position])
  }
#undef LOAD_EACH
}

struct PassArgs {
  const void *rows, *cols, *edge_ids;  // index_t in the first pass, and carry_t after it
  i64 nnz, first_pass, last_pass;
  i64 shift, bits;  // of this pass's digit
  i64 tiles;
  carry_t* counts;  // [digit][tiles + 1]
  carry_t* sorted_rows;
  void *sorted_cols, *sorted_edge_ids;  // index_t in the last pass, and carry_t before it
};

KERNEL count_digits(PassArgs args) {
  __shared__ u32 histogram[MAX_DIGITS];
  const int digits = 1 << args.bits;
  const i64 start = (i64)blockIdx.x * TILE;
  const int size = (int)lesser(args.nnz - start, (i64)TILE);
  carry_t keys[ITEMS];
  load_tile(args.rows, args.first_pass, start, size, keys);
  for (int digit = threadIdx.x; digit < digits; digit += BLOCK) histogram[digit] = 0;
  __syncthreads();
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    if (position_in_tile(item) < size) atomicAdd(histogram + (keys[item] >> args.shift & (digits - 1)), 1u);
  }
  __syncthreads();
  for (int digit = threadIdx.x; digit < digits; digit += BLOCK) {
    args.counts[(i64)digit * (gridDim.x + 1) + blockIdx.x] = histogram[digit];
  }
}

// A block a digit. Its counts become what the tiles before hold, followed by the total.
KERNEL scan_counts(PassArgs args) {
  carry_t* counts = args.counts + blockIdx.x * (args.tiles + 1);
  carry_t carried = 0;
  for (i64 base = 0; base < args.tiles; base += BLOCK * 4) {
    const i64 first = base + threadIdx.x * 4;
    carry_t mine[4], sum = 0;
    UNROLL for (int i = 0; i < 4; ++i) sum += mine[i] = first + i < args.tiles ? counts[first + i] : 0;
    const Prefix<carry_t> prefix = block_prefix(sum);
    sum = carried + prefix.before;
    UNROLL for (int i = 0; i < 4; ++i) {
      if (first + i < args.tiles) counts[first + i] = sum;
      sum += mine[i];
    }
    carried += prefix.total;
  }
  if (threadIdx.x == 0) counts[args.tiles] = carried;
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

// Sorts the tile in shared memory first, so that each digit's entries leave as one run.
KERNEL scatter(PassArgs args) {
  __shared__ carry_t staged[TILE];
  __shared__ u16 wave_starts[WAVES][MAX_DIGITS];
  __shared__ carry_t digit_targets[MAX_DIGITS];
  const int digits = 1 << args.bits;
  const i64 start = (i64)blockIdx.x * TILE;
  const int size = (int)lesser(args.nnz - start, (i64)TILE);

  // Rank each entry among those of its wave with the same digit.
  carry_t values[ITEMS];
  u32 ranks[ITEMS];
  load_tile(args.rows, args.first_pass, start, size, values);
  u16* seen = wave_starts[wave_id()];
  for (int digit = lane_id(); digit < MAX_DIGITS; digit += WAVE) seen[digit] = 0;
  wave_sync();
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    ranks[item] = take_rank(seen, values[item] >> args.shift & (digits - 1), (int)args.bits);
  }
  __syncthreads();

  // Find where each wave's part of each digit starts in the tile, and the tile's in the output.
  u32 in_tile = 0;
  carry_t in_all = 0, totals[DIGITS_A_THREAD], earlier_tiles[DIGITS_A_THREAD];
  UNROLL for (int i = 0; i < DIGITS_A_THREAD; ++i) {
    const int digit = threadIdx.x * DIGITS_A_THREAD + i;
    const i64 row = (i64)digit * (gridDim.x + 1);
    earlier_tiles[i] = digit < digits ? args.counts[row + blockIdx.x] : 0;
    in_all += totals[i] = digit < digits ? args.counts[row + gridDim.x] : 0;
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
    ranks[item] += seen[values[item] >> args.shift & (digits - 1)];
    staged[ranks[item]] = values[item];
  }
  load_tile(args.cols, args.first_pass, start, size, values);
  __syncthreads();
  carry_t targets[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    const int position = item * BLOCK + threadIdx.x;
    const carry_t row = staged[position];
    targets[item] = digit_targets[row >> args.shift & (digits - 1)] + position;
    if (position < size) args.sorted_rows[targets[item]] = row;
  }
  UNROLL for (int array = 0; array < 2; ++array) {
    __syncthreads();
    UNROLL for (int item = 0; item < ITEMS; ++item) staged[ranks[item]] = values[item];
    if (array == 0) load_tile(args.edge_ids, args.first_pass, start, size, values);
    __syncthreads();
    void* sorted = array == 0 ? args.sorted_cols : args.sorted_edge_ids;
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      const int position = item * BLOCK + threadIdx.x;
      if (position >= size) break;
      if (args.last_pass) ((index_t*)sorted)[targets[item]] = (index_t)staged[position];
      else ((carry_t*)sorted)[targets[item]] = staged[position];
    }
  }
}

// Calls `visit(entry, row)` for this wave's part of the entries, in order. Past the end the row is ~0.
template <class Visit> DEVICE void walk_part(const index_t* rows, u32 nnz, Visit visit) {
  constexpr u32 ROUND = WAVE * ITEMS;
  const u32 part = (nnz + WAVES * ROUND - 1) / (WAVES * ROUND) * ROUND;
  for (u32 base = wave_id() * part; base < lesser((wave_id() + 1) * part, nnz); base += ROUND) {
    u32 loaded[ITEMS];
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      const u32 entry = base + item * WAVE + lane_id();
      loaded[item] = entry < nnz ? (u32)rows[entry] : ~0u;
    }
    UNROLL for (int item = 0; item < ITEMS; ++item) visit(base + item * WAVE + lane_id(), loaded[item]);
  }
}

struct SmallArgs {
  const index_t *rows, *edge_ids;
  const index_t* cols;  // the column of each entry; or, given `num_cols`, the indptr of a CSR to transpose
  i64 nnz, num_rows, num_cols, bits;
  index_t *indptr, *sorted_cols, *sorted_edge_ids;
};

// The whole conversion, where launches would cost more than the work. A block takes 2^bits rows, and
// reads all entries twice: to count its own, and to place them.
KERNEL sort_small(SmallArgs args) {
  __shared__ u32 wave_starts[WAVES][MAX_DIGITS];
  index_t* order = args.sorted_edge_ids;
  const u32 digits = 1u << args.bits, first_row = blockIdx.x << args.bits;
  u32 *seen = wave_starts[wave_id()], below = 0;
  for (int digit = lane_id(); digit < MAX_DIGITS; digit += WAVE) seen[digit] = 0;
  wave_sync();
  walk_part(args.rows, (u32)args.nnz, [&](u32, u32 row) {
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
    if (digit < digits && first_row + digit <= args.num_rows) args.indptr[first_row + digit] = at;
    UNROLL for (int wave = 0; wave < WAVES; ++wave) {
      const u32 count = wave_starts[wave][digit];
      wave_starts[wave][digit] = at;
      at += count;
    }
  }
  __syncthreads();

  walk_part(args.rows, (u32)args.nnz, [&](u32 entry, u32 row) {
    const bool is_mine = row - first_row < digits;
    if (!any_lane(is_mine)) return;
    const u32 position = take_rank(seen, row & (digits - 1), (int)args.bits, is_mine);
    if (is_mine) order[position] = entry;
  });
  __syncthreads();
  for (u32 position = begin + threadIdx.x; position < begin + prefix.total; position += BLOCK) {
    const index_t entry = order[position];
    args.sorted_cols[position] = args.num_cols ? (index_t)row_of(args.cols, args.num_cols, entry) : args.cols[entry];
    if (args.edge_ids) order[position] = args.edge_ids[entry];
  }
}

struct CompressArgs {
  const void* rows;  // ascending
  i64 is_index;      // whether they are index_t, not carry_t
  i64 nnz, num_rows;
  index_t* indptr;
};

// A search a row costs the same however the empty rows lie.
KERNEL compress_rows(CompressArgs args) {
  FOR_EACH(row, args.num_rows + 1) {
    args.indptr[row] = (index_t)(args.is_index ? count_below((const index_t*)args.rows, args.nnz, row)
                                       : count_below((const carry_t*)args.rows, args.nnz, row));
  }
}

struct ExpandArgs {
  const index_t* indptr;
  i64 num_rows, nnz;
  index_t* rows;
};

KERNEL expand_rows(ExpandArgs args) {
  FOR_EACH(entry, args.nnz) args.rows[entry] = (index_t)row_of(args.indptr, args.num_rows, entry);
}
