// Reduces a message for each entry of a CSR into its row: gspmm, segment reduce and the first
// half of edge softmax.
//
// Threads map to rows and columns as teams.cuh describes. The pieces of a long row leave their
// states in `partials`, and one or two short launches merge those in order. There are no atomics,
// so the result is deterministic.
//
// Parameters: Id, Real, VEC, ALIGN, Reducer, FORM, IN_FLIGHT.
#include "operands.cuh"
#include "reducers.cuh"

// The first two are ANY_MESSAGE with the choices made at compile time, to save registers.
enum Form {
  COPIED,             // lhs
  WEIGHTED,           // lhs times a splat rhs
  ANY_MESSAGE,
  WINNERS_ONLY,       // ANY_MESSAGE under a WinnerMask
  WEIGHTED_AND_DOTS,  // WEIGHTED, and see weigh_and_dot
};

struct Output {
  Real* values;
  void* extra;  // the winners of ArgMax; the states of Softmax
  const Id* edge_ids;
  Wide scale, empty;
};

DEVICE Vec<Wide> or_empty(Vec<Wide> values, const Output& out) {
  UNROLL for (int v = 0; v < VEC; ++v) {
    values.at[v] = values.at[v] == values.at[v] ? values.at[v] * out.scale : out.empty;
  }
  return values;
}

template <class R> DEVICE Vec<Wide> values_of(const Vec<R>& states, Wide divisor = 1) {
  Vec<Wide> values;
  UNROLL for (int v = 0; v < VEC; ++v) {
    values.at[v] = divisor == 1 ? states.at[v].value : states.at[v].value / divisor;
  }
  return values;
}

template <class R> DEVICE void finish(const Vec<R>& states, const Output& out, i64 at) {
  store_reals(out.values + at, values_of(states, out.scale));
}

DEVICE void finish(const Vec<Max>& states, const Output& out, i64 at) {
  store_reals(out.values + at, or_empty(values_of(states), out));
}

DEVICE void finish(const Vec<ArgMax>& states, const Output& out, i64 at) {
  store_reals(out.values + at, or_empty(values_of(states), out));
  Vec<u32> winners;
  UNROLL for (int v = 0; v < VEC; ++v) {
    const u32 entry = states.at[v].entry;
    winners.at[v] = out.edge_ids && entry != NO_WINNER ? (u32)out.edge_ids[entry] : entry;
  }
  *(Vec<u32>*)((u32*)out.extra + at) = winners;
}

DEVICE void finish(Vec<Softmax> states, const Output& out, i64 at) {
  UNROLL for (int v = 0; v < VEC; ++v) {
    Softmax& state = states.at[v];
    state.sum = state.value == infinity() ? not_a_number() : 1 / state.sum;
  }
  *(Vec<Softmax>*)((Softmax*)out.extra + at) = states;
}

template <class R> constexpr bool COMPARES = false;
template <> constexpr bool COMPARES<Max> = true;
template <> constexpr bool COMPARES<ArgMax> = true;

// Both gradients of a weighted sum need the same gathered rows, and gathering is all the cost.
// So while the reversed graph sums weight * lhs, each weight's gradient is written as well: the
// dot product of lhs with the row's own features, over the `lanes` lanes that share the weight.
DEVICE void weigh_and_dot(Messages& messages, const Batch& batch, const Loaded& own, int lanes,
                          Reader<Real>& gradients, Vec<Wide> (&to)[IN_FLIGHT]) {
  Loaded left[IN_FLIGHT] = {}, weights[IN_FLIGHT] = {};
  if (batch.any()) {
    fetch(messages.lhs, false, left);
    fetch(messages.rhs, true, weights);
  }
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) gradients.rows[i] = messages.rhs.rows[i];
  messages.find(batch.next());
  Wide dots[IN_FLIGHT];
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

DEVICE void merge_slices(Vec<Reducer>& states, const Teams& teams) {
  for (int mask = teams.lanes(); mask < teams.lanes() * teams.slices(); mask *= 2) {
    UNROLL for (int v = 0; v < VEC; ++v) states.at[v].merge(states.at[v].from_lane_xor(mask));
  }
}

// What both kernels take. `scale` is -1 for min, 0 for mean, and 1 otherwise. `extra` is Output's,
// or the winners to mask by, or the weights' gradients. `partials` has each piece's states, and then
// each piece's row, or NO_ROW.
#define SHARED_ARGUMENTS                                                                       \
  const Id *indptr, i64 row_count, i64 entries, i64 piece_bits, i64 pieces, i64 width,         \
      const Id *edge_ids, double scale, double empty, Vec<Reducer> *partials, void *extra, Real *out

constexpr u32 NO_ROW = ~0u;

// Where the width is no multiple of VEC, the last vector overlaps the one before it. Two lanes then
// work out and store the same values, which spares every load a test.
DEVICE u32 first_column(const Member& me, i64 width) {
  return ALIGN == VEC ? me.column * VEC : lesser(me.column * VEC, (int)width - VEC);
}

DEVICE u32* row_of_piece(Vec<Reducer>* partials, const Rows& rows, i64 columns) {
  return (u32*)(partials + rows.pieces * columns);
}

DEVICE Wide output_scale(double scale, u32 length) {
  return COMPARES<Reducer> ? (Wide)scale : scale == 0 ? (Wide)greater(length, 1u) : 1;
}

KERNEL reduce_spans(i64 first_thread, SHARED_ARGUMENTS, i64 lane_bits, i64 slice_bits, i64 spread_bits,
                    Features features, const Real* lhs, const Id* lhs_index, const Real* rhs,
                    const Id* rhs_index, const Id* winner_index, const Real* own) {
  constexpr bool FIXED = FORM != ANY_MESSAGE && FORM != WINNERS_ONLY;
  const Rows rows{indptr, (u32)row_count, (u32)entries, (u32)pieces, (int)piece_bits};
  const i64 columns = (width + VEC - 1) / VEC;
  const Teams teams{pieces + row_count, (int)columns, (int)lane_bits, (int)slice_bits};
  const Wide sign = COMPARES<Reducer> ? (Wide)scale : 1;

  const Member me = teams.member(teams.dealt(first_thread + thread_id(), pieces, (int)spread_bits));
  const Span span = me.idle ? Span{} : rows.span(me.item);
  const u32 column = first_column(me, width);
  const i64 at = span.row * width + column;
  Messages messages{operand(lhs, lhs_index, features.lhs, column, span),
                    operand(rhs, rhs_index, features.rhs, column, span),
                    !FIXED && features.lhs.splat, FIXED || features.rhs.splat,
                    FORM == COPIED ? COPY : FIXED ? MUL : (int)features.op};
  // An edge's weight is never read again, and should not push features out of the cache.
  messages.rhs.values_once = FIXED && rhs_index && rhs_index == edge_ids;
  Batch batch{me.slice, (int)span.length, teams.slices()};
  messages.find(batch);
  Loaded own_features = {};
  if (FORM == WEIGHTED_AND_DOTS && batch.any()) own_features = load_reals(own + at);

  Vec<Reducer> states = start();
  for (; FORM == WEIGHTED_AND_DOTS ? any_lane(batch.any()) : batch.any(); batch = batch.next()) {
    Vec<Wide> values[IN_FLIGHT];
    if (FORM == WEIGHTED_AND_DOTS) {
      Reader<Real> gradients{(Real*)extra + features.rhs.column(column), rhs_index,
                             (u32)features.rhs.width, false, span};
      weigh_and_dot(messages, batch, own_features, (int)features.rhs.stride / VEC, gradients, values);
    } else {
      messages.compute(batch, values);
    }
    if (FORM == WINNERS_ONLY) {
      WinnerMask{{(const u32*)extra + column, winner_index, (u32)features.width, true, span},
                 edge_ids, span.begin}.apply(batch, values);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      // Taking an entry twice does no harm to a maximum.
      const bool counts = COMPARES<Reducer> || batch.live(i);
      UNROLL for (int v = 0; v < VEC; ++v) {
        states.at[v].take(counts ? values[i].at[v] * sign : Reducer::neutral(), span.begin + batch.place(i));
      }
    }
  }
  merge_slices(states, teams);

  if (me.idle || me.slice != 0) return;
  if (!span.is_cut) {
    finish(states, {out, extra, edge_ids, output_scale(scale, span.length), (Wide)empty}, at);
  } else if (me.item < rows.pieces) {
    if (span.length) partials[me.item * columns + me.column] = states;
    if (me.column == 0) row_of_piece(partials, rows, columns)[me.item] = span.length ? span.row : NO_ROW;
  }
}

// Merges a row's pieces in groups of 2^group_bits. Where there are several groups, each leaves its
// states in its first piece, and a second launch merges those, which lie 2^step_bits apart.
// A team looks at one piece in every 2^step_bits, and has work if it is the first such of a group.
KERNEL merge_pieces(i64 first_thread, SHARED_ARGUMENTS, i64 lane_bits, i64 slice_bits, i64 step_bits,
                    i64 group_bits) {
  const Rows rows{indptr, (u32)row_count, (u32)entries, (u32)pieces, (int)piece_bits};
  const i64 columns = (width + VEC - 1) / VEC, step = 1ll << step_bits, group = 1ll << group_bits;
  const Teams teams{(pieces + step - 1) >> step_bits, (int)columns, (int)lane_bits, (int)slice_bits};
  const Member me = teams.member(first_thread + thread_id());
  const i64 piece = me.item << step_bits;
  const u32 row = me.idle ? NO_ROW : row_of_piece(partials, rows, columns)[piece];
  const Span span = row == NO_ROW ? Span{} : rows.whole(row);
  const i64 first = rows.pieces_before(span.begin), end = rows.pieces_before((i64)span.begin + span.length);
  const bool is_done = step > 1 && end - first <= step;
  const i64 into_group = (piece - first) & (group - 1), leader = piece - into_group;
  const bool leads = row != NO_ROW && !is_done && into_group < step;
  if (!any_lane(leads)) return;

  Vec<Reducer> states = start();
  Vec<Reducer>* mine = partials + leader * columns + me.column;
  const int count = leads ? (int)((lesser(end - leader, group) + step - 1) >> step_bits) : 0;
  for (Batch batch{me.slice, count, teams.slices()}; batch.any(); batch = batch.next()) {
    Vec<Reducer> loaded[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) loaded[i] = mine[batch.place(i) * (columns << step_bits)];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      UNROLL for (int v = 0; v < VEC; ++v) states.at[v].merge(batch.live(i) ? loaded[i].at[v] : Reducer::start());
    }
  }
  merge_slices(states, teams);
  if (!leads || me.slice != 0) return;
  if (end - first > group) {
    *mine = states;
  } else {
    const Output output{out, extra, edge_ids, output_scale(scale, span.length), (Wide)empty};
    finish(states, output, row * width + first_column(me, width));
  }
}
