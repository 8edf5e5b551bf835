// Writes a message for each edge: gsddmm.
//
// Given `indptr`, teams take the rows and pieces of a CSR (see teams.cuh), so that the operand on
// the rows is read once a row, and results go to `out_index`. Without it, a team takes a run of
// one piece's length from a COO. Each result is written once, so it is deterministic.
//
// Parameters: Id, Real, VEC, FORM, IN_FLIGHT.
constexpr int ALIGN = VEC;
#include "operands.cuh"

enum Form {
  ANY_MESSAGE,
  WINNERS_ONLY,  // ANY_MESSAGE under a WinnerMask
  DOT,
  DOT_WITH_ROW,  // DOT where a lane has one vector of each product, and the row's stays in registers
};

DEVICE Span span_of(const Rows& rows, i64 item) {
  if (rows.indptr) return rows.span(item);
  const u32 begin = (u32)item << rows.piece_bits;
  return {0, begin, lesser(rows.entries - begin, 1u << rows.piece_bits), false};
}

// The lanes that share a dot product stride over its `depth` values.
DEVICE void partial_dots(const Messages& messages, int first, int step, int depth, Wide (&sums)[IN_FLIGHT]) {
  KEEP_ROLLED for (int at = first; at < depth; at += step) {
    Loaded left[IN_FLIGHT], right[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      left[i] = load_reals(messages.lhs[i] + at);
      right[i] = load_reals(messages.rhs[i] + at);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) sums[i] += dot(left[i], right[i]);
  }
}

DEVICE void write_dots(Messages& messages, Batch batch, int lanes, int depth, Reader<Real>& out) {
  const int first = (lane_id() & (lanes - 1)) * VEC;
  Loaded own = {};
  if (FORM == DOT_WITH_ROW && batch.any() && first < depth) own = load_reals(messages.rhs.column + first);
  for (; any_lane(batch.any()); batch = batch.next()) {
    Wide sums[IN_FLIGHT] = {};
    out.find(batch);
    if (FORM == DOT_WITH_ROW) {
      Loaded left[IN_FLIGHT] = {};
      if (batch.any() && first < depth) {
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) left[i] = load_reals(messages.lhs[i] + first);
      }
      messages.lhs.find(batch.next());
      UNROLL for (int i = 0; i < IN_FLIGHT; ++i) sums[i] = dot(left[i], own);
    } else {
      if (batch.any()) partial_dots(messages, first, lanes * VEC, depth, sums);
      messages.find(batch.next());
    }
    store_dots(sums, lanes, batch, out);
  }
}

// For dot products, `features` describes the products before they are summed: each `depth` of them
// make one result, and 2^dot_bits lanes share that work.
KERNEL binary_map(i64 first_thread, Features features, const Id* indptr, i64 row_count, i64 entries, i64 piece_bits,
                  i64 pieces, i64 columns, i64 lane_bits, i64 slice_bits, i64 depth, i64 dot_bits,
                  const Id* out_index, const Id* lhs_index, const Id* rhs_index, const Id* winner_index,
                  const Real* lhs, const Real* rhs, const u32* winners, Real* out) {
  constexpr bool SUMS = FORM == DOT || FORM == DOT_WITH_ROW;
  const Rows rows{indptr, (u32)row_count, (u32)entries, (u32)pieces, (int)piece_bits};
  const Teams teams{pieces + row_count, (int)columns, (int)lane_bits, (int)slice_bits};

  const Member me = teams.member(first_thread + thread_id());
  const Span span = me.idle ? Span{} : span_of(rows, me.item);
  const u32 result = SUMS ? me.column >> dot_bits : me.column * VEC;
  const u32 column = SUMS ? result * (u32)depth : result;
  const u32 width = SUMS ? columns >> dot_bits : features.width;
  Messages messages{operand(lhs, lhs_index, features.lhs, column, span),
                    operand(rhs, rhs_index, features.rhs, column, span), features.lhs.splat != 0,
                    features.rhs.splat != 0, SUMS ? MUL : (int)features.op};
  // A COO's ids and results are streams, which should not push the gathered tables out of the cache.
  const bool streams = FORM == ANY_MESSAGE && !indptr;
  messages.lhs.index_once = messages.rhs.index_once = streams;
  Reader<Real> results{out + result, out_index, width, false, span};
  Batch batch{me.slice, (int)span.length, teams.slices()};
  messages.find(batch);
  if (SUMS) write_dots(messages, batch, 1 << dot_bits, (int)depth, results);
  for (; !SUMS && batch.any(); batch = batch.next()) {
    Vec<Wide> values[IN_FLIGHT];
    results.find(batch);
    messages.compute(batch, values);
    if (FORM == WINNERS_ONLY) {
      WinnerMask{{winners + column, winner_index, width, true, span}, out_index, span.begin}.apply(batch, values);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      if (!batch.live(i)) continue;
      if (streams) stream_out(results[i], values[i]);
      else store_reals(results[i], values[i]);
    }
  }
}
