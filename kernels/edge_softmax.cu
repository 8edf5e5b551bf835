// The second half of edge softmax and of its gradient, after spmm.cu has summed each node.
//
// A thread takes one vector of one edge, in edge order, so edge data is read and written in
// sequence and only the small per-node table is read at random. Deterministic.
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
  const Softmax* states;  // each node's largest logit, and the inverse of its sum
  i64 nnz, columns;
  scalar_t* out;
};

KERNEL normalize(NormalizeArgs args) {
  FOR_EACH(vector, args.nnz * args.columns) {
    const Offsets at = offsets_of(vector, args.dst, args.columns);
    const Loaded logit = load_scalars_once(args.logits + at.on_edge);
    const Vec<Softmax> state = load(args.states + at.on_node);
    Vec<acc_t> weight;
    UNROLL for (int v = 0; v < VEC; ++v) {
      weight.at[v] = exponential(logit[v] - state.at[v].value) * state.at[v].sum;
    }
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
