// Fused messages: computes an expression on each edge in registers, and reduces it into the edge's row
// or stores it. The expression is spliced in by operators/fused_messages/source.py.
//
// Threads map to rows as in spmm.cu, and to features as shares.cuh describes. The chunks of a long row
// leave their states in `partials`, to be merged in order. There are no atomics, so the result is
// deterministic.
//
// Parameters: index_t, scalar_t (float or double), VEC, HEADS, HEAD_LANES, IN_FLIGHT, and
//   TABLES(X)    X(slot, type) for each Table or Noise that is read
//   REDUCERS(X)  X(slot, type) for each reduction, with the slot of its first result
//   STEPS        the statements that compute an edge's values
//   WRITES       those that give them to the reducers, or store them
constexpr int ALIGN = VEC;
#include "merge_runs.cuh"
#include "share_reducers.cuh"

constexpr int COLUMNS = HEADS * HEAD_LANES;

struct State {
#define DECLARE(slot, ...) __VA_ARGS__ reducer##slot;
  REDUCERS(DECLARE)

  DEVICE void merge(const State& other) {
#define MERGE(slot, ...) reducer##slot.merge(other.reducer##slot);
    REDUCERS(MERGE)
  }
  DEVICE void finish(void* const* results, const Finished& at) const {
#define FINISH(slot, ...) reducer##slot.finish(results + slot, at);
    REDUCERS(FINISH)
  }
};

// A pass that only stores to edges has an empty State, which still takes a byte.
constexpr int STATE_WORDS = sizeof(State) / sizeof(u32);

DEVICE void merge_slices(State& state, const LaneGroups& groups) {
  if constexpr (STATE_WORDS > 0) {
    struct Bits { u32 word[STATE_WORDS + !STATE_WORDS]; };
    for (int mask = groups.lanes(); mask < groups.lanes() * groups.slices(); mask *= 2) {
      Bits bits = with_bits_of<Bits>(state);
      EACH(STATE_WORDS) bits.word[k] = shuffle_xor(bits.word[k], mask);
      state.merge(with_bits_of<State>(bits));
    }
  }
}

struct FusedArgs {
  i64 first_thread;
  const index_t *indptr, *indices, *edge_ids;
  i64 num_rows, nnz;
  i64 lane_bits, slice_bits, chunk_bits, num_chunks, spread_bits;
  State* partials;  // each chunk's states, and then each chunk's row or NO_ROW
  const void* tables[24];
  double numbers[16];
  void* results[12];

  DEVICE Rows rows() const { return {indptr, (u32)num_rows, (u32)nnz, (u32)num_chunks, (int)chunk_bits}; }
  DEVICE u32* row_of_chunk() const { return (u32*)(partials + num_chunks * COLUMNS); }
};

KERNEL fused_messages(FusedArgs args) {
  const Rows rows = args.rows();
  const LaneGroups groups{args.num_chunks + args.num_rows, COLUMNS, (int)args.lane_bits, (int)args.slice_bits};
  const i64 thread = groups.interleaved(args.first_thread + thread_id(), args.num_chunks, (int)args.spread_bits);
  const Member me = groups.member(thread);
  const Span span = me.idle ? Span{} : rows.span(me.item);
  const int head = me.column / HEAD_LANES;

  Batch batch{me.slice, (int)span.length, groups.slices()};
  Edges next = {};
  next.find(args.indices, args.edge_ids, span.begin, batch);
#define OPEN(slot, ...) __VA_ARGS__ table##slot(args.tables[slot], span.row, head);
  TABLES(OPEN)

  // The steps may shuffle, so a lane that has run out of edges goes on with old ones, and writes nothing.
  State state;
  for (; any_lane(batch.any()); batch = batch.next()) {
    const Edges edges = next;
#define FETCH(slot, ...) table##slot.fetch(edges);
    TABLES(FETCH)
    next.find(args.indices, args.edge_ids, span.begin, batch.next());
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      const u32 edge = edges.ids[i], entry = span.begin + batch.position(i);
      STEPS
      if (batch.live(i)) {
        WRITES
      }
    }
  }
  merge_slices(state, groups);

  if (STATE_WORDS == 0 || me.idle || me.slice != 0) return;
  if (!span.is_split) {
    state.finish(args.results, {span.row, span.length, head, args.edge_ids});
  } else if (me.item < rows.num_chunks) {
    if (span.length) args.partials[me.item * COLUMNS + me.column] = state;
    if (me.column == 0) args.row_of_chunk()[me.item] = span.length ? span.row : NO_ROW;
  }
}

struct MergeArgs {
  i64 first_thread;
  FusedArgs fused;
  i64 lane_bits, slice_bits, step_bits, run_bits;
};

KERNEL merge_states(MergeArgs args) {
  const FusedArgs& fused = args.fused;
  const i64 items = (fused.num_chunks + (1ll << args.step_bits) - 1) >> args.step_bits;
  const LaneGroups groups{items, COLUMNS, (int)args.lane_bits, (int)args.slice_bits};
  const Member me = groups.member(args.first_thread + thread_id());
  const MergeRun run = run_of(me, fused.rows(), fused.row_of_chunk(), args.step_bits, args.run_bits);
  if (!any_lane(run.count)) return;

  State state;
  State* mine = fused.partials + run.leader * COLUMNS + me.column;
  for (i64 i = me.slice; i < run.count; i += groups.slices()) state.merge(mine[i * COLUMNS << args.step_bits]);
  merge_slices(state, groups);
  if (!run.count || me.slice != 0) return;
  if (run.is_whole) state.finish(fused.results, {run.span.row, run.span.length, me.column / HEAD_LANES, fused.edge_ids});
  else *mine = state;
}
