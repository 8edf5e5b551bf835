// Keeps the edges that pass a test: the heart of subgraphs, of removing edges and of line graphs.
//
// A thread takes a candidate, so a hub costs no more than its edges. See compaction.cuh.
//
// Parameters: index_t, table_key_t.
#include "compaction.cuh"
#include "search.cuh"

// For the first three, the candidates are a COO's edges, or their keys in `src`. For the others they are
// the entries of some rows of a CSR, and a kept edge starts at its row's position among those.
enum Test : i64 { UNLISTED_ID, UNLISTED_KEY, NO_LOOP, LISTED_COLUMN, OTHER_EDGE, NO_WAY_BACK };

struct Selection {
  Test test;
  const index_t *src, *dst;
  const index_t *indptr, *indices, *edge_ids, *rows;
  const i64* offsets;  // of each of `rows` among the candidates; the last is -1 if a row is out of range
  i64 count;           // of edges or of rows
  const index_t* listed;
  i64 num_listed, limit;  // listed ids must be below the limit
  Compaction compaction;

  DEVICE i64 size() const { return test <= NO_LOOP ? count : offsets[count]; }

  DEVICE Candidate operator[](i64 i) const {
    if (test == UNLISTED_ID) return {compaction.table().label_of(i) == EMPTY, src[i], dst[i], (index_t)i};
    if (test == UNLISTED_KEY) return {compaction.table().label_of(src[i]) == EMPTY, (index_t)i, (index_t)i, 0};
    if (test == NO_LOOP) return {src[i] != dst[i], src[i], dst[i], (index_t)i};
    const index_t position = (index_t)row_of(offsets, count, i);
    const i64 entry = indptr[rows[position]] + (i - offsets[position]);
    const index_t column = indices[entry], id = edge_ids ? edge_ids[entry] : (index_t)entry;
    if (test == LISTED_COLUMN) {
      const u32 label = compaction.table().label_of(column);
      return {label != EMPTY, position, (index_t)number_of(label, (u32)num_listed), id};
    }
    return {id != position && (test == OTHER_EDGE || column != src[position]), position, id, id};
  }
};

KERNEL list_ids(Selection args) {
  FOR_EACH(i, args.num_listed) {
    const i64 id = args.listed[i];
    if ((u64)id < (u64)args.limit) args.compaction.table().seed(id, (u32)i, (u32)args.num_listed);
    else args.compaction.tally->is_valid = 0;
  }
}

KERNEL count_edges(Selection args) {
  if (thread_id() == 0 && args.size() < 0) args.compaction.tally->is_valid = 0;
  count_kept(args, args.compaction);
}

struct WriteArgs {
  Selection candidates;
  Kept out;
};

KERNEL write_edges(WriteArgs args) { write_kept(args.candidates, args.candidates.compaction, args.out); }
