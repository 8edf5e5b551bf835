// How threads map to the entries of a sparse matrix and to the columns of its features.
//
// A lane group is a power of two of neighbouring lanes that work on one span of entries. It is `lanes`
// wide, with one vector of columns a lane, and `slices` deep: slice s takes entries s, s + slices, ...
// Features wider than a group are split into tiles, with a group for each. A row's groups run side by
// side, unless the launch goes in sweeps: then all rows finish one tile before any starts the next, so
// that the gathered part of a table stays in the cache.
//
// The entries are split into chunks at the multiples of a power of two. A row longer than a chunk is
// left to the groups of the chunks that start in it, which find their row by binary search. So a hub
// is spread over the device with no preprocessing, and where it is split depends on the shapes alone.
// Entries, rows and nodes are counted in 32 bits, which halves the registers that they take.
#pragma once
#include "search.cuh"
#include "threads.cuh"

struct Span {
  u32 row, begin, length;
  bool is_split;  // the row is longer than a chunk, so this span is one of its chunks, or is empty
};

struct Rows {
  const index_t* indptr;
  u32 count, nnz, num_chunks;  // there are no chunks if no row can be split
  int chunk_bits;

  DEVICE u32 chunks_before(i64 entry) const { return (entry + (1ll << chunk_bits) - 1) >> chunk_bits; }

  // Clamped, because segment lengths are checked while the reduction already runs.
  DEVICE Span whole(u32 row) const {
    const i64 begin = indptr[row], end = lesser((i64)indptr[row + 1], (i64)nnz);
    if (begin < 0 || end <= begin) return {row, 0, 0, false};
    return {row, (u32)begin, (u32)(end - begin), end - begin > 1ll << chunk_bits};
  }

  // The first chunk of a row also takes what comes before it.
  DEVICE Span chunk(u32 number) const {
    const i64 start = (i64)number << chunk_bits, next = start + (1ll << chunk_bits);
    const Span row = whole((u32)row_of(indptr, count, start));
    const i64 end = lesser((i64)row.begin + row.length, next);
    if (!row.is_split || start < row.begin || end <= start) return {row.row, 0, 0, true};
    const u32 begin = number == chunks_before(row.begin) ? row.begin : (u32)start;
    return {row.row, begin, (u32)(end - begin), true};
  }

  // The items are the chunks and then the rows.
  DEVICE Span span(i64 item) const {
    if (item < num_chunks) return chunk((u32)item);
    Span row = whole((u32)(item - num_chunks));
    if (row.is_split) row.length = 0;
    return row;
  }
};

struct Member {
  i64 item;    // which row, chunk or run of entries
  int column;  // in vectors; a valid one even if `idle`
  int slice;
  bool idle;   // past the last item or column: takes part in shuffles and nothing else
};

// An MI300X gives block b to die b % 8.
constexpr int DIE_BITS = 3;

struct LaneGroups {
  i64 items;
  int columns, lane_bits, slice_bits;

  DEVICE int lanes() const { return 1 << lane_bits; }
  DEVICE int slices() const { return 1 << slice_bits; }
  DEVICE int tiles() const { return (columns + lanes() - 1) >> lane_bits; }

  // Renumbers a thread so that the blocks of the first `leading` items are strided among the others, one in
  // every 2^spread_bits. Chunks are long and should start early, but their binary searches leave memory
  // idle unless whole rows run beside them. The slot that such a block takes in its turn rotates: at a
  // fixed one, a single die would get them all.
  DEVICE i64 interleaved(i64 thread, i64 leading, int spread_bits) const {
    const i64 blocks = (leading * tiles() << (lane_bits + slice_bits)) / BLOCK;
    const i64 block = (u64)thread / BLOCK, turn = block >> spread_bits;
    if (turn >= blocks) return thread;
    const u32 last = (1u << spread_bits) - 1, slot = (u32)block & last;
    const u32 leader = (u32)block >> greater(spread_bits, DIE_BITS) & last;
    return thread + ((slot == leader ? turn : block + blocks - turn - (slot > leader)) - block) * BLOCK;
  }

  DEVICE Member member(i64 thread) const {
    i64 item = thread >> (lane_bits + slice_bits), tile = 0;
    if (tiles() > 1) {
      const i64 group = item;
      item = quotient(group, tiles());
      tile = group - item * tiles();
    }
    const i64 column = (tile << lane_bits) + (thread & (lanes() - 1));
    const bool idle = item >= items || column >= columns;
    return {item, idle ? 0 : (int)column, (int)(thread >> lane_bits) & (slices() - 1), idle};
  }
};

// How one launch deals out a matrix. primitives/common/lane_groups.py chooses it.
struct RowLayout {
  i64 num_rows, nnz;
  i64 lane_bits, slice_bits, chunk_bits, num_chunks, spread_bits;
  i64 sweep_blocks;  // of each sweep; 0 if there are none

  DEVICE Rows rows(const index_t* indptr) const {
    return {indptr, (u32)num_rows, (u32)nnz, (u32)num_chunks, (int)chunk_bits};
  }
  DEVICE LaneGroups groups(i64 columns) const {
    return {num_chunks + num_rows, (int)columns, (int)lane_bits, (int)slice_bits};
  }
  DEVICE Member member(i64 columns, i64 thread) const {
    const i64 sweep = sweep_blocks ? quotient((u64)thread / BLOCK, sweep_blocks) : 0, first = sweep << lane_bits;
    const LaneGroups part = groups(sweep_blocks ? lesser(columns - first, 1ll << lane_bits) : columns);
    Member me = part.member(part.interleaved(thread - sweep * sweep_blocks * BLOCK, num_chunks, (int)spread_bits));
    me.column += (int)first;
    return me;
  }
};

// The entries that a lane has in flight at once, as positions in its span. Those past the end repeat
// the last, so that every load can be issued without a branch; `live` tells them apart.
struct Batch {
  int first, length, step;

  DEVICE bool any() const { return first < length; }
  DEVICE bool live(int i) const { return first + i * step < length; }
  DEVICE u32 position(int i) const { return lesser(first + i * step, length - 1); }
  DEVICE Batch next() const { return {first + IN_FLIGHT * step, length, step}; }
};
