// Fused messages: computes an expression on each edge in registers, and reduces it into the edge's row
// or stores it. The expression is spliced in by primitives/fused_messages/source.py.
//
// Threads map to rows as in spmm.cu, and to features as shares.cuh describes. The chunks of a long row
// leave their states in `chunk_states`, to be merged in order. There are no atomics, so the result is
// deterministic.
//
// Parameters: index_t, scalar_t (float or double), VEC, HEADS, HEAD_LANES, HALVED, IN_FLIGHT, and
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
  RowLayout layout;
  State* chunk_states;
  const void* tables[24];
  double numbers[16];
  void* results[12];

  DEVICE Partials<State> partials() const { return {chunk_states, layout.num_chunks, COLUMNS}; }
};

KERNEL fused_messages(FusedArgs args) {
  const LaneGroups groups = args.layout.groups(COLUMNS);
  const Member me = args.layout.member(COLUMNS, args.first_thread + thread_id());
  const Span span = me.idle ? Span{} : args.layout.rows(args.indptr).span(me.item);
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
  if (span.is_split) args.partials().store(me, span, state);
  else state.finish(args.results, {span.row, span.length, head, args.edge_ids});
}

struct MergeArgs {
  i64 first_thread;
  FusedArgs reduction;
  MergeLayout layout;
};

KERNEL merge_chunks(MergeArgs args) {
  const FusedArgs& fused = args.reduction;
  const LaneGroups groups = args.layout.groups(COLUMNS);
  const Member me = groups.member(args.first_thread + thread_id());
  const MergeRun run = run_of(me, fused.layout.rows(fused.indptr), fused.partials().row_of_chunk(), args.layout);
  if (!any_lane(run.count)) return;

  State state;
  State* mine = fused.partials().at(run.leader, me.column);
  for (i64 i = me.slice; i < run.count; i += groups.slices()) state.merge(mine[i * COLUMNS << args.layout.step_bits]);
  merge_slices(state, groups);
  if (!run.count || me.slice != 0) return;
  if (run.is_whole) state.finish(fused.results, {run.span.row, run.span.length, me.column / HEAD_LANES, fused.edge_ids});
  else *mine = state;
}
