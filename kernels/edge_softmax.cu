// Edge softmax and its gradient. Both are deterministic.
//
// In general these are the second half, after spmm.cu has summed each node. A thread takes one vector of one edge,
// in edge order, so edge data is read and written in sequence and only the small per-node table is read at random.
//
// Where all rows are short, one launch does both halves: a thread takes one vector of one row, and reads it twice.
//
// Parameters: index_t, scalar_t, VEC.
constexpr int ALIGN = VEC;
#include "reducers.cuh"

struct Offsets { i64 on_edge, on_node; };

DEVICE Offsets offsets_of(i64 vector, const index_t* nodes, i64 columns) {
  const i64 edge = columns == 1 ? vector : quotient(vector, columns);
  return {vector * VEC, (load_once(nodes + edge) * columns + vector - edge * columns) * VEC};
}

struct NormalizeArgs {
  const scalar_t* logits;
  const index_t* dst;
  const Softmax* states;  // each node's, inverted
  i64 nnz, columns;
  scalar_t* out;
};

KERNEL normalize(NormalizeArgs args) {
  FOR_EACH(vector, args.nnz * args.columns) {
    const Offsets at = offsets_of(vector, args.dst, args.columns);
    const Loaded logit = load_scalars_once(args.logits + at.on_edge);
    const Vec<Softmax> state = load(args.states + at.on_node);
    Vec<acc_t> weight;
    UNROLL for (int v = 0; v < VEC; ++v) weight.at[v] = state.at[v].weight(logit[v]);
    store_scalars_once(args.out + at.on_edge, weight);
  }
}

struct GradientArgs {
  const scalar_t* weights;
  const index_t* dst;
  const scalar_t* sums;  // of `products`, for each node
  i64 nnz, columns;
  scalar_t* products;  // weight * gradient on the way in, the logits' gradient on the way out
};

KERNEL softmax_gradient(GradientArgs args) {
  FOR_EACH(vector, args.nnz * args.columns) {
    const Offsets at = offsets_of(vector, args.dst, args.columns);
    const Loaded weight = load_scalars_once(args.weights + at.on_edge), sum = load_scalars(args.sums + at.on_node);
    const Loaded product = load_scalars_once(args.products + at.on_edge);
    Vec<acc_t> gradient;
    UNROLL for (int v = 0; v < VEC; ++v) gradient.at[v] = product[v] - weight[v] * sum[v];
    store_scalars_once(args.products + at.on_edge, gradient);
  }
}

struct RowArgs {
  const index_t *indptr, *edge_ids;
  i64 num_rows, columns;
  const scalar_t *values, *gradient;  // the logits; or the weights and their gradient
  scalar_t* out;

  // Calls `visit` with the offset of this vector on each edge of its row.
  template <class Visit> DEVICE void for_each_edge(i64 vector, Visit visit) const {
    const i64 row = quotient(vector, columns), column = vector - row * columns, end = indptr[row + 1];
    for (i64 entry = indptr[row]; entry < end; ++entry) {
      visit(((edge_ids ? edge_ids[entry] : entry) * columns + column) * VEC);
    }
  }
};

KERNEL short_rows(RowArgs args) {
  FOR_EACH(vector, args.num_rows * args.columns) {
    Softmax states[VEC];
    UNROLL for (Softmax& state : states) state = Softmax::start();
    args.for_each_edge(vector, [&](i64 at) {
      const Loaded logit = load_scalars(args.values + at);
      UNROLL for (int v = 0; v < VEC; ++v) states[v].take(logit[v], 0);
    });
    UNROLL for (Softmax& state : states) state.invert();
    args.for_each_edge(vector, [&](i64 at) {
      const Loaded logit = load_scalars(args.values + at);
      Vec<acc_t> weight;
      UNROLL for (int v = 0; v < VEC; ++v) weight.at[v] = states[v].weight(logit[v]);
      store_scalars(args.out + at, weight);
    });
  }
}

KERNEL short_rows_gradient(RowArgs args) {
  FOR_EACH(vector, args.num_rows * args.columns) {
    acc_t sums[VEC] = {};
    args.for_each_edge(vector, [&](i64 at) {
      const Loaded weight = load_scalars(args.values + at), given = load_scalars(args.gradient + at);
      UNROLL for (int v = 0; v < VEC; ++v) sums[v] += weight[v] * given[v];
    });
    args.for_each_edge(vector, [&](i64 at) {
      const Loaded weight = load_scalars(args.values + at), given = load_scalars(args.gradient + at);
      Vec<acc_t> gradient;
      UNROLL for (int v = 0; v < VEC; ++v) gradient.at[v] = weight[v] * (given[v] - sums[v]);
      store_scalars(args.out + at, gradient);
    });
  }
}
