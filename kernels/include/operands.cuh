// The operands of a message: which row an entry reads, which columns, and what is done with them.
#pragma once
#include "numeric.cuh"
#include "lane_groups.cuh"

enum BinaryOp : i64 { COPY, ADD, SUB, MUL, DIV };

// How an operand's features broadcast to the message's. Column c of the message reads column
// c / stride % runs * inner + c % inner.
struct Axes {
  i64 width, stride, runs, inner;
  i64 splat;   // one value serves a whole vector
  i64 by_row;  // without an index, an entry reads its row's features, not its own

  DEVICE u32 column(u32 c) const {
    if (c < inner) return c;
    if (width == 1) return 0;  // spares one weight an edge three divisions
    return c / (u32)stride % (u32)runs * (u32)inner + c % (u32)inner;
  }
};

struct Broadcast {
  i64 width;  // of a message
  BinaryOp op;
  Axes lhs, rhs;
};

// One lane's reads of a table, for the entries of one span.
//
// A gather is two loads, the second waiting on the first. So a batch's rows are found while the
// batch before it is still on its way, and a round of the loop costs one latency and not two.
template <class V> struct Reader {
  V* column;
  const index_t* index;
  u32 width;
  u32 rows[IN_FLIGHT];
  bool index_once = false, values_once = false;  // see load_once; the second is for splats

  DEVICE Reader(V* column, const index_t* all_indices, u32 width, bool by_row, const Span& span)
      : column(all_indices || !column ? column : column + (u64)(by_row ? span.row : span.begin) * width),
        index(all_indices ? all_indices + span.begin : nullptr),
        width(by_row && !all_indices ? 0 : width),
        rows{} {}

  DEVICE void find(const Batch& batch) {
    if (!batch.any()) return;
    if (index && index_once) {
      UNROLL for (int i = 0; i < IN_FLIGHT; ++i) rows[i] = (u32)load_once(index + batch.position(i));
    } else if (index) {
      UNROLL for (int i = 0; i < IN_FLIGHT; ++i) rows[i] = (u32)index[batch.position(i)];
    } else {
      UNROLL for (int i = 0; i < IN_FLIGHT; ++i) rows[i] = batch.position(i);
    }
  }
  DEVICE V* operator[](int i) const { return in_global_memory(column + (u64)rows[i] * width); }
};

using Operand = Reader<const scalar_t>;

DEVICE Operand operand(const scalar_t* data, const index_t* index, const Axes& axes, u32 column, const Span& span) {
  return {data ? data + axes.column(column) : data, index, (u32)axes.width, axes.by_row != 0, span};
}

DEVICE void fetch(const Operand& from, bool splat, Loaded (&to)[IN_FLIGHT]) {
  if (splat && from.values_once) {
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) to[i].fill(load_once(from[i]));
  } else if (splat) {
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) to[i].fill(*from[i]);
  } else {
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) to[i] = load_scalars(from[i]);
  }
}

// Any operator on any broadcast. A copy has no right operand.
struct Messages {
  Operand lhs, rhs;
  bool lhs_splat, rhs_splat;
  int op;

  DEVICE void find(const Batch& batch) {
    lhs.find(batch);
    if (op != COPY) rhs.find(batch);
  }

  // The messages of a batch whose rows `find` has looked up. Looks up those of the next batch.
  DEVICE void compute(const Batch& batch, Vec<acc_t> (&to)[IN_FLIGHT]) {
    Loaded left[IN_FLIGHT], right[IN_FLIGHT] = {};
    fetch(lhs, lhs_splat, left);
    if (op != COPY) fetch(rhs, rhs_splat, right);
    find(batch.next());
#define EVERY_VALUE(expression)                    \
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {     \
    UNROLL for (int v = 0; v < VEC; ++v) {         \
      const acc_t a = left[i][v], b = right[i][v];  \
      to[i].at[v] = ((void)b, expression);         \
    }                                              \
  }
    switch (op) {
      case COPY: EVERY_VALUE(a) break;
      case ADD: EVERY_VALUE(a + b) break;
      case SUB: EVERY_VALUE(a - b) break;
      case MUL: EVERY_VALUE(a * b) break;
      default: EVERY_VALUE(a / b)
    }
#undef EVERY_VALUE
  }
};

// The backward pass of max and min: a value counts only where its edge is the destination's argmax.
struct ArgmaxMask {
  Reader<const u32> argmax;
  const index_t* edge_ids;
  u32 begin;
  u32 counts[IN_FLIGHT];  // a bit for each value

  // For a batch whose rows `argmax` has found.
  DEVICE void compare(const Batch& batch) {
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      const u32 entry = begin + batch.position(i), edge = edge_ids ? (u32)edge_ids[entry] : entry;
      const Vec<u32> best = load(argmax[i]);
      counts[i] = 0;
      UNROLL for (int v = 0; v < VEC; ++v) counts[i] |= (u32)(best.at[v] == edge) << v;
    }
  }

  DEVICE void zero_the_rest(Vec<acc_t> (&values)[IN_FLIGHT]) const {
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      UNROLL for (int v = 0; v < VEC; ++v) values[i].at[v] = counts[i] >> v & 1 ? values[i].at[v] : 0;
    }
  }

  // As Messages::compute.
  DEVICE void compute(Messages& messages, const Batch& batch, Vec<acc_t> (&to)[IN_FLIGHT]) {
    messages.compute(batch, to);
    argmax.find(batch);
    compare(batch);
    zero_the_rest(to);
  }

  // The same for a copy from the destinations. Few values count, so the argmax is read first, and a lane
  // that has none reads row 0 instead, which is in the cache.
  DEVICE void copy(Messages& messages, const Batch& batch, Vec<acc_t> (&to)[IN_FLIGHT]) {
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) argmax.rows[i] = messages.lhs.rows[i];
    compare(batch);
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) messages.lhs.rows[i] *= counts[i] != 0;
    messages.compute(batch, to);
    zero_the_rest(to);
  }
};

// Sums each dot product over the `lanes` lanes that share it, and stores it. Every lane of the wave
// must call it. The shuffles of one step do not wait on each other.
DEVICE void store_dots(acc_t (&dots)[IN_FLIGHT], int lanes, const Batch& batch, const Reader<scalar_t>& out) {
  UNROLL for (int step = 1; step < NEAR_LANES; step *= 2) {
    if (step >= lanes) break;
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) dots[i] += from_near_group(dots[i], step);
  }
  for (int step = NEAR_LANES; step < lanes; step *= 2) {
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) dots[i] += shuffle_xor(dots[i], step);
  }
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
    if (batch.live(i) && (lane_id() & (lanes - 1)) == 0) narrow(dots[i], *out[i]);
  }
}

DEVICE acc_t dot(const Loaded& a, const Loaded& b) {
  acc_t sum = a[0] * b[0];
  UNROLL for (int v = 1; v < VEC; ++v) sum += a[v] * b[v];
  return sum;
}
