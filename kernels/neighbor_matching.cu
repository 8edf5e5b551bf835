// One round of a greedy matching, in two launches.
//
// Each free node proposes to its heaviest free neighbour, and claims both of them with a random priority. A proposal
// that has the highest claim at both ends becomes a match, so every round with a proposal makes one. A lane group
// takes a node's row. The result depends on the key alone.
//
// Parameters: index_t.
#include "random.cuh"
#include "threads.cuh"

struct RoundArgs {
  const index_t *indptr, *indices, *edge_ids;
  const double* weights;  // by edge id, or null
  i64 num_nodes, lanes;   // for each node: a power of two
  u64 tie_key, round_key;
  index_t *labels, *choices;  // a free node's label is -1, and so is the choice of one that does not propose
  u64 *claims, *next_claims;  // these start as zero
  u32* has_proposals;         // may be null
};

struct Choice {
  double weight;
  u64 tie;
  i64 node;

  DEVICE void keep_better(const Choice& other) {
    if (other.weight > weight || (other.weight == weight && other.tie > tie)) *this = other;
  }
};

KERNEL propose(RoundArgs args) {
  for (i64 first = thread_id() - lane_id(); first < args.num_nodes * args.lanes; first += thread_count()) {
    const i64 node = quotient(first + lane_id(), args.lanes), lane = lane_id() & (args.lanes - 1);
    Choice best{0, 0, -1};  // so an edge whose weight is negative or NaN is never chosen
    if (node < args.num_nodes && args.labels[node] < 0) {
      for (i64 entry = args.indptr[node] + lane, end = args.indptr[node + 1]; entry < end; entry += args.lanes) {
        const i64 other = args.indices[entry];
        if (other == node || args.labels[other] >= 0) continue;
        const double weight = args.weights ? args.weights[args.edge_ids ? args.edge_ids[entry] : entry] : 0;
        best.keep_better({weight, derive(args.tie_key, entry), other});
      }
    }
    for (int step = 1; step < args.lanes; step *= 2) {
      best.keep_better({shuffle_xor(best.weight, step), shuffle_xor(best.tie, step), shuffle_xor(best.node, step)});
    }
    if (node >= args.num_nodes || lane) continue;
    args.choices[node] = (index_t)best.node;
    if (best.node < 0) continue;
    atomicMax(args.claims + node, derive(args.round_key, node));  // no two nodes draw the same
    atomicMax(args.claims + best.node, derive(args.round_key, node));
    if (args.has_proposals) *args.has_proposals = 1;
  }
}

KERNEL accept_proposals(RoundArgs args) {
  FOR_EACH(node, args.num_nodes) {
    const i64 other = args.choices[node];
    const u64 priority = derive(args.round_key, node);
    if (other >= 0 && args.claims[node] == priority && args.claims[other] == priority) {
      args.labels[node] = args.labels[other] = (index_t)lesser(node, other);
    }
    args.next_claims[node] = 0;
  }
}
