// The reductions of a fused kernel. Each takes a lane's share of an edge's value, merges with another
// of its kind, and in the end stores its results in consecutive tables.
#pragma once
#include "reducers.cuh"
#include "shares.cuh"

// A row whose edges have all been taken.
struct Finished {
  u32 row, degree;
  int head;
  const index_t* edge_ids;
};

template <class V, int DEPTH> struct Total {
  Share<DEPTH> sum = {};

  DEVICE void take(u32, const Share<DEPTH>& value) { EACH(sum.COUNT) sum.at[k] += value[k]; }
  DEVICE void merge(const Total& other) { take(0, other.sum); }
  DEVICE void finish(void* const* results, const Finished& at) const { store<V, DEPTH>(results[0], at.row, at.head, sum.at); }
};

// The maximum, which is -inf where there is none, and the edge that it came from.
template <class V, int DEPTH> struct Maximum {
  static constexpr int COUNT = Share<DEPTH>::COUNT;
  ArgMax best[COUNT];

  DEVICE Maximum() { EACH(COUNT) best[k] = ArgMax::start(); }
  DEVICE void take(u32 entry, const Share<DEPTH>& value) { EACH(COUNT) best[k].take(value[k], entry); }
  DEVICE void merge(const Maximum& other) { EACH(COUNT) best[k].merge(other.best[k]); }
  DEVICE void finish(void* const* results, const Finished& at) const {
    LET(value, DEPTH, best[k].entry == NO_ARGMAX ? -infinity() : best[k].value)
    u32 edges[COUNT];
    EACH(COUNT) edges[k] = at.edge_ids && best[k].entry != NO_ARGMAX ? (u32)at.edge_ids[best[k].entry] : best[k].entry;
    store<V, DEPTH>(results[0], at.row, at.head, value.at);
    store<u32, DEPTH>(results[1], at.row, at.head, edges);
  }
};

// The maximum as torch.scatter_reduce takes it into zeros: NaN spreads, and no edges give 0. It is stored
// twice, since the backward pass keeps a copy, and then each tie's share of its gradient. torch counts
// the 0 that was there before as a tie.
template <class V, int DEPTH> struct SharedMaximum {
  Share<DEPTH> best, ties = {};

  DEVICE SharedMaximum() { EACH(best.COUNT) best.at[k] = -infinity(); }
  DEVICE void take(u32, const Share<DEPTH>& value) { add(value, Share<1>{{1}}); }
  DEVICE void merge(const SharedMaximum& other) { add(other.best, other.ties); }

  template <class Count> DEVICE void add(const Share<DEPTH>& value, const Count& count) {
    EACH(best.COUNT) ties.at[k] = value[k] > best[k] ? count[k] : value[k] == best[k] ? ties[k] + count[k] : ties[k];
    EACH(best.COUNT) best.at[k] = value[k] > best[k] || value[k] != value[k] ? value[k] : best[k];
  }

  DEVICE void finish(void* const* results, const Finished& at) const {
    LET(value, DEPTH, at.degree == 0 ? 0 : best[k])
    LET(share, DEPTH, value[k] != value[k] ? infinity() : 1 / (ties[k] + (value[k] == 0)))
    store<V, DEPTH>(results[0], at.row, at.head, value.at);
    store<V, DEPTH>(results[1], at.row, at.head, value.at);
    store<V, DEPTH>(results[2], at.row, at.head, share.at);
  }
};

// An online softmax: the sums of value * weight and of weight, where weight = exp(score - top), and
// `top`, the highest score. The sums are scaled down whenever it rises.
template <int DEPTH, int SCORE_DEPTH> struct Attention {
  Share<DEPTH> sum = {};
  Share<SCORE_DEPTH> total = {}, top;

  DEVICE Attention() { EACH(top.COUNT) top.at[k] = lowest_finite(); }
  DEVICE void take(u32, const Share<DEPTH>& value, const Share<SCORE_DEPTH>& score) { add(value, Share<1>{{1}}, score); }
  DEVICE void merge(const Attention& other) { add(other.sum, other.total, other.top); }

  template <class Weight> DEVICE void add(const Share<DEPTH>& value, const Weight& weight, const Share<SCORE_DEPTH>& score) {
    LET(ratio, SCORE_DEPTH, fast_exp(-fabs(score[k] - top[k])))
    LET(of_old, SCORE_DEPTH, score[k] > top[k] ? ratio[k] : 1)
    LET(of_new, SCORE_DEPTH, score[k] > top[k] ? 1 : ratio[k])
    EACH(sum.COUNT) sum.at[k] = sum[k] * of_old[k] + value[k] * of_new[k];
    EACH(top.COUNT) total.at[k] = total[k] * of_old[k] + weight[k] * of_new[k];
    EACH(top.COUNT) top.at[k] = max_skipping_nan(top[k], score[k]);
  }

  // sum / divisor is 0 for a row of no edges, and NaN wherever torch's softmax is.
  DEVICE Share<SCORE_DEPTH> divisor(u32 degree) const {
    LET(found, SCORE_DEPTH, degree == 0 ? 1 : top[k] == infinity() ? not_a_number() : total[k])
    return found;
  }
  DEVICE void finish(void* const* results, const Finished& at) const {
    store<acc_t, DEPTH>(results[0], at.row, at.head, sum.at);
    store<acc_t, SCORE_DEPTH>(results[1], at.row, at.head, divisor(at.degree).at);
    store<acc_t, SCORE_DEPTH>(results[2], at.row, at.head, top.at);
  }
};
