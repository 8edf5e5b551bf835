// How threads map to the entries of a sparse matrix and to the columns of its features.
//
// A team is a power of two of neighbouring lanes. It is `lanes` wide, one vector of columns a
// lane, and `slices` deep: slice s takes entries s, s + slices, ... of the team's span. Features
// wider than a team are cut into tiles, a team for each.
//
// Entries are cut into pieces at the multiples of a power of two. A row longer than a piece is left
// to the teams of the pieces that start in it, which find their row by binary search. So a hub is
// spread over the device with no plan made beforehand, and where it is cut depends on the shapes
// alone. Entries, rows and nodes are counted in 32 bits, which halves the registers that they take.
#pragma once
#include "search.cuh"
#include "threads.cuh"

struct Span {
  u32 row, begin, length;
  bool is_cut;  // the row is, so this span is a piece of it, or is empty
};

struct Rows {
  const Id* indptr;
  u32 count, entries, pieces;  // there are no pieces if no row can be cut
  int piece_bits;

  DEVICE u32 pieces_before(i64 entry) const { return (entry + (1ll << piece_bits) - 1) >> piece_bits; }

  // Clamped, because segment lengths are checked while the reduction already runs.
  DEVICE Span whole(u32 row) const {
    const i64 begin = indptr[row], end = lesser((i64)indptr[row + 1], (i64)entries);
    if (begin < 0 || end <= begin) return {row, 0, 0, false};
    return {row, (u32)begin, (u32)(end - begin), end - begin > 1ll << piece_bits};
  }

  // The first piece of a row also takes what comes before it.
  DEVICE Span piece(u32 number) const {
    const i64 start = (i64)number << piece_bits, next = start + (1ll << piece_bits);
    const Span row = whole((u32)row_of(indptr, count, start));
    const i64 end = lesser((i64)row.begin + row.length, next);
    if (!row.is_cut || start < row.begin || end <= start) return {row.row, 0, 0, true};
    const u32 begin = number == pieces_before(row.begin) ? row.begin : (u32)start;
    return {row.row, begin, (u32)(end - begin), true};
  }

  // The items are the pieces and then the rows.
  DEVICE Span span(i64 item) const {
    if (item < pieces) return piece((u32)item);
    Span row = whole((u32)(item - pieces));
    if (row.is_cut) row.length = 0;
    return row;
  }
};

struct Member {
  i64 item;    // which row, piece or run of entries
  int column;  // in vectors; a valid one even if `idle`
  int slice;
  bool idle;   // past the last item or column: takes part in shuffles and nothing else
};

struct Teams {
  i64 items;
  int columns, lane_bits, slice_bits;

  DEVICE int lanes() const { return 1 << lane_bits; }
  DEVICE int slices() const { return 1 << slice_bits; }
  DEVICE int tiles() const { return (columns + lanes() - 1) >> lane_bits; }

  // Where a thread stands once the blocks of the first `leading` items are dealt among the others, one in
  // every 2^spread_bits. Pieces should start early, as they are long; but their searches leave memory
  // idle unless rows run beside them.
  DEVICE i64 dealt(i64 thread, i64 leading, int spread_bits) const {
    const i64 blocks = (leading * tiles() << (lane_bits + slice_bits)) / BLOCK;
    const i64 block = (u64)thread / BLOCK, turn = block >> spread_bits;
    const bool leads = turn < blocks && block == turn << spread_bits;
    return thread + ((leads ? turn : block + blocks - lesser(turn + 1, blocks)) - block) * BLOCK;
  }

  DEVICE Member member(i64 thread) const {
    i64 item = thread >> (lane_bits + slice_bits), tile = 0;
    if (tiles() > 1) {
      const i64 team = item;
      item = quotient(team, tiles());
      tile = team - item * tiles();
    }
    const i64 column = (tile << lane_bits) + (thread & (lanes() - 1));
    const bool idle = item >= items || column >= columns;
    return {item, idle ? 0 : (int)column, (int)(thread >> lane_bits) & (slices() - 1), idle};
  }
};

// The entries that a lane has in flight at once, as places in its span. Those past the end repeat
// the last, so that every load can be issued without a branch; `live` tells them apart.
struct Batch {
  int first, length, step;

  DEVICE bool any() const { return first < length; }
  DEVICE bool live(int i) const { return first + i * step < length; }
  DEVICE u32 place(int i) const { return lesser(first + i * step, length - 1); }
  DEVICE Batch next() const { return {first + IN_FLIGHT * step, length, step}; }
};
