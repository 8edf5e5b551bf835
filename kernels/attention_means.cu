// Additive attention over short rows: for each destination and head, the mean of its sources' own features,
// weighted by softmax(leaky_relu(source . scorer + destination . scorer')). A source is read once for both.
//
// HEAD_LANES lanes take one head of one row, with the features shared out as shares.cuh describes. The groups of a
// row's heads are neighbours, so all but the first find its sources in the cache. They form a stream, and the streams
// take the rows in turn. The scorers' gradient is summed along each stream, and the launcher sums the streams.
// There are no atomics, so the results are deterministic.
//
// Parameters: index_t, scalar_t, VEC, HEADS, HEAD_LANES, WIDTH, IN_FLIGHT.
constexpr int ALIGN = VEC;
#include "share_reducers.cuh"

struct AttentionArgs {
  const index_t *indptr, *indices, *edge_ids;
  i64 num_rows, streams;
  const scalar_t *sources, *destinations;
  const acc_t* scorers;  // (HEADS, 2, WIDTH): for the sources, and for the destinations
  const acc_t* factors;  // (edges, HEADS), by which the attention is multiplied; may be null
  double slope;
  acc_t *means, *logits;
  acc_t* normalizers;  // (rows, HEADS, 2): the highest score, and the sum of exp(score - that)

  DEVICE acc_t slope_at(acc_t logit) const { return logit > 0 ? 1 : (acc_t)slope; }
  DEVICE acc_t factor(u64 at) const { return factors ? factors[at] : 1; }
};

using Features = Share<WIDTH>;

template <class V> DEVICE Features row_of_table(const V* table, u64 row) {
  return Table<V, EVERYWHERE, 1, WIDTH>(table + row * WIDTH, 0, 0).read(0, 0);
}

// Every lane of the wave must call it.
DEVICE acc_t dot(const Features& a, const Features& b) { return dot_over_head<true>(a, b)[0]; }

// A head's walk over the rows of its stream. Dot products shuffle, so a lane that has run out of rows or edges
// goes on with the first ones, and writes nothing.
struct Walk {
  const AttentionArgs& args;
  i64 end, stream, next_row;
  int head;

  DEVICE Walk(const AttentionArgs& args, i64 end)
      : args(args), end(end), stream(thread_id() / (HEADS * HEAD_LANES)),
        next_row(stream < args.streams ? stream : end), head(thread_id() / HEAD_LANES % HEADS) {}

  DEVICE bool live() const { return next_row < end; }
  DEVICE bool writes_scalars() const { return live() && lane_in_head() == 0; }
  DEVICE u64 row() const { return live() ? next_row : 0; }
  DEVICE u64 on_row() const { return row() * HEADS + head; }
  DEVICE int degree() const { return live() ? args.indptr[row() + 1] - args.indptr[row()] : 0; }

  // Calls `visit` with each source's features, the place of its edge in an (edges, HEADS) table, and whether it counts.
  template <class Visit> DEVICE void for_each_edge(Visit visit) const {
    const u32 begin = (u32)args.indptr[row()];
    Table<scalar_t, AT_NEIGHBOR, 1, WIDTH> sources(args.sources, 0, 0);
    Batch batch{0, degree(), 1};
    Edges next = {};
    next.find(args.indices, args.edge_ids, begin, batch);
    for (; any_lane(batch.any()); batch = batch.next()) {
      const Edges edges = next;
      sources.fetch(edges);
      next.find(args.indices, args.edge_ids, begin, batch.next());
      UNROLL for (int i = 0; i < IN_FLIGHT; ++i) visit(sources.read(i, 0), (u64)edges.ids[i] * HEADS + head, batch.live(i));
    }
  }
};

KERNEL attention_means(AttentionArgs args) {
  Walk walk(args, args.num_rows);
  const Features scorer = row_of_table(args.scorers, 2 * walk.head);
  for (; any_lane(walk.live()); walk.next_row += args.streams) {
    const acc_t own = dot(row_of_table(args.destinations, walk.row()), row_of_table(args.scorers, 2 * walk.head + 1));
    Attention<WIDTH, 1> softmax;
    walk.for_each_edge([&](const Features& source, u64 at, bool counts) {
      const acc_t logit = dot(source, scorer) + own, factor = args.factor(at);
      if (!counts) return;
      if (walk.writes_scalars()) args.logits[at] = logit;
      LET(value, WIDTH, source[k] * factor)
      softmax.take(0, value, {{product(logit, args.slope_at(logit))}});
    });
    const acc_t divisor = softmax.divisor(walk.degree())[0], scale = 1 / divisor;
    LET(mean, WIDTH, softmax.sum[k] * scale)
    if (walk.live()) store<acc_t, WIDTH>(args.means, (u32)walk.row(), walk.head, mean.at);
    if (walk.writes_scalars()) {
      args.normalizers[2 * walk.on_row()] = softmax.top[0];
      args.normalizers[2 * walk.on_row() + 1] = divisor;
    }
  }
}

struct GradientArgs {
  AttentionArgs forward;
  const acc_t* gradient;  // of the means
  const i64* real_rows;   // the rest are padding, and are left out; may be null
  acc_t* of_scorers;      // (streams, HEADS, 2, WIDTH)
  acc_t *weights, *of_logits, *of_factors;  // (edges, HEADS); `weights` is the attention times the factors
  acc_t *of_sources, *of_destinations;      // (edges, WIDTH) and (rows, WIDTH)

  DEVICE i64 rows() const { return real_rows ? lesser(*real_rows, forward.num_rows) : forward.num_rows; }
};

KERNEL attention_gradients(GradientArgs args) {
  const AttentionArgs& forward = args.forward;
  Walk walk(forward, args.rows());
  Features of_scorers[2] = {};
  for (; any_lane(walk.live()); walk.next_row += forward.streams) {
    const Features gradient = row_of_table(args.gradient, walk.on_row());
    const acc_t centre = dot(gradient, row_of_table(forward.means, walk.on_row()));
    const acc_t top = forward.normalizers[2 * walk.on_row()], scale = 1 / forward.normalizers[2 * walk.on_row() + 1];
    acc_t of_own = 0;
    walk.for_each_edge([&](const Features& source, u64 at, bool counts) {
      const acc_t logit = forward.logits[at], factor = forward.factor(at), slope = forward.slope_at(logit);
      const acc_t agreement = dot(source, gradient), attention = fast_exp(product(logit, slope) - top) * scale;
      // An edge that has all of the attention gets no gradient, where the difference would leave its rounding.
      const acc_t of_logit = (attention < 1) * attention * (product(agreement, factor) - centre) * slope;
      if (!counts) return;
      of_own += of_logit;
      EACH(Features::COUNT) of_scorers[0].at[k] += of_logit * source[k];
      if (!walk.writes_scalars()) return;
      args.weights[at] = attention * factor;
      args.of_logits[at] = of_logit;
      args.of_factors[at] = attention * agreement;
    });
    const Features destination = row_of_table(forward.destinations, walk.row());
    if (walk.live()) EACH(Features::COUNT) of_scorers[1].at[k] += of_own * destination[k];
  }
  if (walk.stream >= forward.streams) return;
  acc_t* mine = args.of_scorers + (walk.stream * HEADS + walk.head) * 2 * WIDTH;
  UNROLL for (int end = 0; end < 2; ++end) store<acc_t, WIDTH>(mine + end * WIDTH, 0, 0, of_scorers[end].at);
}

// What each edge adds to its source's gradient, and each destination's gradient. Both are summed over the heads,
// so here a thread takes one vector of one row.
KERNEL feature_gradients(GradientArgs args) {
  constexpr int VECTORS = WIDTH / VEC;
  const AttentionArgs& forward = args.forward;
  FOR_EACH(vector, args.rows() * VECTORS) {
    const i64 row = vector / VECTORS, column = vector % VECTORS * VEC;
    Vec<acc_t> of_destination = {};
    for (i64 entry = forward.indptr[row]; entry < forward.indptr[row + 1]; ++entry) {
      const i64 edge = forward.edge_ids ? forward.edge_ids[entry] : entry;
      Vec<acc_t> of_source = {};
      for (int head = 0; head < HEADS; ++head) {
        const acc_t weight = args.weights[edge * HEADS + head], of_logit = args.of_logits[edge * HEADS + head];
        const acc_t* scorers = forward.scorers + head * 2 * WIDTH + column;
        const Vec<acc_t> gradient = load(args.gradient + (row * HEADS + head) * WIDTH + column);
        const Vec<acc_t> for_sources = load(scorers), for_destinations = load(scorers + WIDTH);
        EACH(VEC) of_source.at[k] += weight * gradient.at[k] + of_logit * for_sources.at[k];
        EACH(VEC) of_destination.at[k] += of_logit * for_destinations.at[k];
      }
      *(Vec<acc_t>*)(args.of_sources + edge * WIDTH + column) = of_source;
    }
    *(Vec<acc_t>*)(args.of_destinations + row * WIDTH + column) = of_destination;
  }
}
