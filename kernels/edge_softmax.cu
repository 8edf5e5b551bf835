// The second half of edge softmax and of its gradient, after binary_reduce.cu has summed each node.
//
// A thread takes one vector of one edge, in edge order, so edge data is read and written as a
// stream and only the small per-node table is read at random. Deterministic.
//
// Parameters: Id, Real, VEC.
constexpr int ALIGN = VEC;
#include "reducers.cuh"

struct Place { i64 on_edge, on_node; };

DEVICE Place place_of(i64 vector, const Id* nodes, i64 columns) {
  const i64 edge = columns == 1 ? vector : quotient(vector, columns);
  return {vector * VEC, (load_once(nodes + edge) * columns + vector - edge * columns) * VEC};
}

// `states` holds each node's largest logit and the inverse of its sum.
KERNEL normalize(const Real* logits, const Id* nodes, const Softmax* states, i64 edges, i64 columns,
                 Real* out) {
  FOR_EACH(vector, edges * columns) {
    const Place at = place_of(vector, nodes, columns);
    const Loaded logit = stream_in(logits + at.on_edge);
    const Vec<Softmax> state = load(states + at.on_node);
    Vec<Wide> weight;
    UNROLL for (int v = 0; v < VEC; ++v) {
      weight.at[v] = exponential(logit[v] - state.at[v].value) * state.at[v].sum;
    }
    stream_out(out + at.on_edge, weight);
  }
}

// `products` comes in as weight * gradient, `sums` holds its sum for each node, and it goes out as
// the gradient of the logits.
KERNEL subtract_shares(const Real* weights, const Id* nodes, const Real* sums, i64 edges,
                       i64 columns, Real* products) {
  FOR_EACH(vector, edges * columns) {
    const Place at = place_of(vector, nodes, columns);
    const Loaded weight = stream_in(weights + at.on_edge), sum = load_reals(sums + at.on_node);
    const Loaded product = stream_in(products + at.on_edge);
    Vec<Wide> gradient;
    UNROLL for (int v = 0; v < VEC; ++v) gradient.at[v] = product[v] - weight[v] * sum[v];
    stream_out(products + at.on_edge, gradient);
  }
}
