// SpMM: reduces a message for each entry of a CSR into its row. It also serves segment reductions and
// the first half of edge softmax.
//
// Threads map to rows and columns as lane_groups.cuh describes. The chunks of a long row leave their
// states in `chunk_states`, and one or two short launches merge those in order. There are no atomics,
// so the result is deterministic.
//
// Parameters: index_t, scalar_t, VEC, ALIGN, Reducer, FORM, IN_FLIGHT.
#include "merge_runs.cuh"
#include "operands.cuh"
#include "reducers.cuh"

// The first two are ANY_MESSAGE with the choices made at compile time, to save registers.
enum Form {
  COPY_LHS,           // lhs
  WEIGHTED,           // lhs times a splat rhs
  ANY_MESSAGE,
  ARGMAX_ONLY,        // ANY_MESSAGE under an ArgmaxMask
  COPY_ARGMAX,        // COPY_LHS from the destinations, under an ArgmaxMask
  WEIGHTED_AND_DOTS,  // WEIGHTED, and see weigh_and_dot
};

enum ReduceOp : i64 { SUM, MEAN, PROD, MAX, MIN, MAX_OR_NAN, MIN_OR_NAN };

struct SpmmArgs {
  i64 first_thread;
  const index_t *indptr, *edge_ids;
  RowLayout layout;
  Broadcast broadcast;
  const scalar_t *lhs, *rhs;
  const index_t *lhs_index, *rhs_index;  // the row that each entry reads; see Axes for what null means
  ReduceOp reduce;
  double empty;  // the max or min of no messages
  i64 finite;    // an infinite max or min becomes 0, and has no argmax
  scalar_t* out;
  Vec<Reducer>* chunk_states;

  u32* argmax;              // for ArgMax: the edge that each value came from
  Softmax* softmax_states;  // for Softmax, in place of `out`
  const u32* mask;          // for an ArgmaxMask: the forward pass's argmax
  const index_t* mask_index;
  const scalar_t* row_features;  // for WEIGHTED_AND_DOTS
  scalar_t* weight_gradients;

  DEVICE i64 columns() const { return (broadcast.width + VEC - 1) / VEC; }
  DEVICE Partials<Vec<Reducer>> partials() const { return {chunk_states, layout.num_chunks, columns()}; }
};

template <class R> constexpr bool COMPARES = false;
template <> constexpr bool COMPARES<Max> = true;
template <> constexpr bool COMPARES<ArgMax> = true;
template <> constexpr bool COMPARES<ArgMaxOrNan> = true;

// A minimum is the maximum of the negated values.
DEVICE acc_t sign_of(const SpmmArgs& args) {
  return COMPARES<Reducer> && (args.reduce == MIN || args.reduce == MIN_OR_NAN) ? -1 : 1;
}

DEVICE acc_t extreme(acc_t value, const SpmmArgs& args) {
  return value == value ? value * sign_of(args) : (acc_t)args.empty;
}

// A half type may overflow only as it is stored.
DEVICE bool becomes_zero(acc_t value, const SpmmArgs& args) {
  scalar_t stored;
  narrow(extreme(value, args), stored);
  return args.finite && (widen(stored) == infinity() || widen(stored) == -infinity());
}

// Each `finish` stores the states of a whole row of `degree` entries.
template <class R> DEVICE void finish(const Vec<R>& states, const SpmmArgs& args, u32 degree, i64 at) {
  Vec<acc_t> values;
  UNROLL for (int v = 0; v < VEC; ++v) values.at[v] = states.at[v].value;
  if (COMPARES<R>) {
    UNROLL for (acc_t& value : values.at) value = becomes_zero(value, args) ? 0 : extreme(value, args);
  } else if (args.reduce == MEAN && degree > 1) {
    UNROLL for (acc_t& value : values.at) value /= (acc_t)degree;
  }
  store_scalars(args.out + at, values);
}

DEVICE u32 edge_at(u32 entry, const SpmmArgs& args) {
  return args.edge_ids && entry != NO_ARGMAX ? (u32)args.edge_ids[entry] : entry;
}

DEVICE void finish(const Vec<ArgMax>& states, const SpmmArgs& args, u32 degree, i64 at) {
  finish<ArgMax>(states, args, degree, at);
  Vec<u32> edges;
  UNROLL for (int v = 0; v < VEC; ++v) {
    edges.at[v] = edge_at(becomes_zero(states.at[v].value, args) ? NO_ARGMAX : states.at[v].entry, args);
  }
  *(Vec<u32>*)(args.argmax + at) = edges;
}

DEVICE void finish(const Vec<ArgMaxOrNan>& states, const SpmmArgs& args, u32 degree, i64 at) {
  Vec<acc_t> values;
  Vec<u32> edges;
  UNROLL for (int v = 0; v < VEC; ++v) {
    values.at[v] = degree ? states.at[v].value * sign_of(args) : (acc_t)args.empty;
    edges.at[v] = edge_at(states.at[v].entry, args);
  }
  store_scalars(args.out + at, values);
  *(Vec<u32>*)(args.argmax + at) = edges;
}

DEVICE void finish(Vec<Softmax> states, const SpmmArgs& args, u32, i64 at) {
  UNROLL for (Softmax& state : states.at) state.invert();
  *(Vec<Softmax>*)(args.softmax_states + at) = states;
}

// Both gradients of a weighted sum need the same gathered rows, and gathering is all the cost.
// So while the reversed graph sums weight * lhs, each weight's gradient is written as well: the
// dot product of lhs with the row's own features, over the `lanes` lanes that share the weight.
DEVICE void weigh_and_dot(Messages& messages, const Batch& batch, const Loaded& own, int lanes,
                          Reader<scalar_t>& gradients, Vec<acc_t> (&to)[IN_FLIGHT]) {
  Loaded left[IN_FLIGHT] = {}, weights[IN_FLIGHT] = {};
  if (batch.any()) {
    fetch(messages.lhs, false, left);
    fetch(messages.rhs, true, weights);
  }
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) gradients.rows[i] = messages.rhs.rows[i];
  messages.find(batch.next());
  acc_t dots[IN_FLIGHT];
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
    dots[i] = dot(left[i], own);
    UNROLL for (int v = 0; v < VEC; ++v) to[i].at[v] = left[i][v] * weights[i][0];
  }
  store_dots(dots, lanes, batch, gradients);
}

DEVICE Vec<Reducer> start() {
  Vec<Reducer> states;
  UNROLL for (int v = 0; v < VEC; ++v) states.at[v] = Reducer::start();
  return states;
}

DEVICE void merge_slices(Vec<Reducer>& states, const LaneGroups& groups) {
  for (int mask = groups.lanes(); mask < groups.lanes() * groups.slices(); mask *= 2) {
    UNROLL for (int v = 0; v < VEC; ++v) states.at[v].merge(states.at[v].from_lane_xor(mask));
  }
}

// Where the width is no multiple of VEC, the last vector overlaps the one before it. Two lanes then
// work out and store the same values, which spares every load a test.
DEVICE u32 first_column(const Member& me, i64 width) {
  return ALIGN == VEC ? me.column * VEC : lesser(me.column * VEC, (int)width - VEC);
}

KERNEL spmm(SpmmArgs args) {
  constexpr bool FIXED = FORM != ANY_MESSAGE && FORM != ARGMAX_ONLY;
  const Broadcast& broadcast = args.broadcast;
  const LaneGroups groups = args.layout.groups(args.columns());
  const acc_t sign = sign_of(args);

  const Member me = args.layout.member(args.columns(), args.first_thread + thread_id());
  const Span span = me.idle ? Span{} : args.layout.rows(args.indptr).span(me.item);
  const u32 column = first_column(me, broadcast.width);
  const i64 at = span.row * broadcast.width + column;
  Messages messages{operand(args.lhs, args.lhs_index, broadcast.lhs, column, span),
                    operand(args.rhs, args.rhs_index, broadcast.rhs, column, span),
                    !FIXED && broadcast.lhs.splat, FIXED || broadcast.rhs.splat,
                    (int)(FORM == COPY_LHS || FORM == COPY_ARGMAX ? COPY : FIXED ? MUL : broadcast.op)};
  // An edge's weight is never read again, and should not push features out of the cache.
  messages.rhs.values_once = FIXED && args.rhs_index && args.rhs_index == args.edge_ids;
  Batch batch{me.slice, (int)span.length, groups.slices()};
  messages.find(batch);
  Loaded row_features = {};
  if (FORM == WEIGHTED_AND_DOTS && batch.any()) row_features = load_scalars(args.row_features + at);

  Vec<Reducer> states = start();
  for (; FORM == WEIGHTED_AND_DOTS ? any_lane(batch.any()) : batch.any(); batch = batch.next()) {
    Vec<acc_t> values[IN_FLIGHT];
    if (FORM == WEIGHTED_AND_DOTS) {
      Reader<scalar_t> gradients{args.weight_gradients + broadcast.rhs.column(column), args.rhs_index,
                                 (u32)broadcast.rhs.width, false, span};
      weigh_and_dot(messages, batch, row_features, (int)broadcast.rhs.stride / VEC, gradients, values);
    } else if (FORM == ARGMAX_ONLY || FORM == COPY_ARGMAX) {
      ArgmaxMask mask{{args.mask + column, args.mask_index, (u32)broadcast.width, true, span}, args.edge_ids, span.begin};
      if (FORM == COPY_ARGMAX) mask.copy(messages, batch, values);
      else mask.compute(messages, batch, values);
    } else {
      messages.compute(batch, values);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      // Taking an entry twice does no harm to a maximum.
      const bool counts = COMPARES<Reducer> || batch.live(i);
      UNROLL for (int v = 0; v < VEC; ++v) {
        states.at[v].take(counts ? values[i].at[v] * sign : Reducer::neutral(), span.begin + batch.position(i));
      }
    }
  }
  merge_slices(states, groups);

  if (me.idle || me.slice != 0) return;
  if (span.is_split) args.partials().store(me, span, states);
  else finish(states, args, span.length, at);
}

struct MergeArgs {
  i64 first_thread;
  SpmmArgs reduction;
  MergeLayout layout;
};

KERNEL merge_chunks(MergeArgs args) {
  const SpmmArgs& spmm = args.reduction;
  const i64 columns = spmm.columns(), step_bits = args.layout.step_bits, width = spmm.broadcast.width;
  const LaneGroups groups = args.layout.groups(columns);
  const Member me = groups.member(args.first_thread + thread_id());
  const MergeRun run = run_of(me, spmm.layout.rows(spmm.indptr), spmm.partials().row_of_chunk(), args.layout);
  if (!any_lane(run.count)) return;

  Vec<Reducer> states = start();
  Vec<Reducer>* mine = spmm.partials().at(run.leader, me.column);
  for (Batch batch{me.slice, run.count, groups.slices()}; batch.any(); batch = batch.next()) {
    Vec<Reducer> loaded[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) loaded[i] = mine[batch.position(i) * (columns << step_bits)];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      UNROLL for (int v = 0; v < VEC; ++v) states.at[v].merge(batch.live(i) ? loaded[i].at[v] : Reducer::start());
    }
  }
  merge_slices(states, groups);
  if (!run.count || me.slice != 0) return;
  if (run.is_whole) finish(states, spmm, run.span.length, run.span.row * width + first_column(me, width));
  else *mine = states;
}
