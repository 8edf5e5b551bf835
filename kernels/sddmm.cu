// SDDMM: writes a message for each edge.
//
// Given `indptr`, lane groups take the rows and chunks of a CSR (see lane_groups.cuh), so that the operand
// on the rows is read once a row, and results go to `edge_ids`. Without it, a lane group takes one chunk
// of a COO. Each result is written once, so it is deterministic.
//
// Parameters: index_t, scalar_t, VEC, FORM, IN_FLIGHT.
constexpr int ALIGN = VEC;
#include "operands.cuh"

enum Form {
  ANY_MESSAGE,
  ARGMAX_ONLY,   // ANY_MESSAGE under an ArgmaxMask
  DOT,
  DOT_WITH_ROW,  // DOT where a lane has one vector of each product, and the row's stays in registers
};

DEVICE Span span_of(const Rows& rows, i64 item) {
  if (rows.indptr) return rows.span(item);
  const u32 begin = (u32)item << rows.chunk_bits;
  return {0, begin, lesser(rows.nnz - begin, 1u << rows.chunk_bits), false};
}

// The lanes that share a dot product stride over its `depth` values.
DEVICE void partial_dots(const Messages& messages, int first, int step, int depth, acc_t (&sums)[IN_FLIGHT]) {
  KEEP_ROLLED for (int at = first; at < depth; at += step) {
    Loaded left[IN_FLIGHT], right[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      left[i] = load_scalars(messages.lhs[i] + at);
      right[i] = load_scalars(messages.rhs[i] + at);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) sums[i] += dot(left[i], right[i]);
  }
}

DEVICE void write_dots(Messages& messages, Batch batch, int lanes, int depth, Reader<scalar_t>& out) {
  const int first = (lane_id() & (lanes - 1)) * VEC;
  Loaded own = {};
  if (FORM == DOT_WITH_ROW && batch.any() && first < depth) own = load_scalars(in_global_memory(messages.rhs.column) + first);
  for (; any_lane(batch.any()); batch = batch.next()) {
    acc_t sums[IN_FLIGHT] = {};
    out.find(batch);
    if (FORM == DOT_WITH_ROW) {
      Loaded left[IN_FLIGHT] = {};
      if (batch.any() && first < depth) {
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) left[i] = load_scalars(messages.lhs[i] + first);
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

struct SddmmArgs {
  i64 first_thread;
  const index_t *indptr, *edge_ids;
  RowLayout layout;
  i64 columns;
  Broadcast broadcast;  // of a dot product, before it is summed
  i64 depth, dot_bits;  // each `depth` products make one dot product, and 2^dot_bits lanes share that work
  const scalar_t *lhs, *rhs;
  const index_t *lhs_index, *rhs_index;  // the row that each entry reads; see Axes for what null means
  const u32* mask;                       // for ARGMAX_ONLY: the forward pass's argmax
  const index_t* mask_index;
  scalar_t* out;
};

KERNEL sddmm(SddmmArgs args) {
  constexpr bool SUMS = FORM == DOT || FORM == DOT_WITH_ROW;
  const Broadcast& broadcast = args.broadcast;
  const LaneGroups groups = args.layout.groups(args.columns);

  const Member me = groups.member(args.first_thread + thread_id());
  const Span span = me.idle ? Span{} : span_of(args.layout.rows(args.indptr), me.item);
  const u32 result = SUMS ? me.column >> args.dot_bits : me.column * VEC;
  const u32 column = SUMS ? result * (u32)args.depth : result;
  const u32 width = SUMS ? args.columns >> args.dot_bits : broadcast.width;
  Messages messages{operand(args.lhs, args.lhs_index, broadcast.lhs, column, span),
                    operand(args.rhs, args.rhs_index, broadcast.rhs, column, span), broadcast.lhs.splat != 0,
                    broadcast.rhs.splat != 0, (int)(SUMS ? MUL : broadcast.op)};
  // A COO's ids and results are used once, and should not push the gathered tables out of the cache.
  const bool used_once = FORM == ANY_MESSAGE && !args.indptr;
  messages.lhs.index_once = messages.rhs.index_once = used_once;
  Reader<scalar_t> results{args.out + result, args.edge_ids, width, false, span};
  Batch batch{me.slice, (int)span.length, groups.slices()};
  messages.find(batch);
  if (SUMS) write_dots(messages, batch, 1 << args.dot_bits, (int)args.depth, results);
  for (; !SUMS && batch.any(); batch = batch.next()) {
    Vec<acc_t> values[IN_FLIGHT];
    results.find(batch);
    if (FORM == ARGMAX_ONLY) {
      ArgmaxMask{{args.mask + column, args.mask_index, width, true, span}, args.edge_ids, span.begin}
          .compute(messages, batch, values);
    } else {
      messages.compute(batch, values);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      if (!batch.live(i)) continue;
      if (used_once) store_scalars_once(results[i], values[i]);
      else store_scalars(results[i], values[i]);
    }
  }
}
