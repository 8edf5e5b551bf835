// Layer-neighbour sampling (LABOR). Seed s keeps its edge from node t if t's random number, which all
// seeds share, is below scale[s] * priority. The priority is the edge's weight, or after a round of
// importance sampling t's entry in a table.
//
// A block fits a seed's scale, a thread tests an edge (see compaction.cuh), and a wave weighs a seed's
// picks. Sums have a fixed order, and the table is filled by integer atomics, so it is deterministic.
//
// Parameters: index_t, table_key_t, weight_t.
#include "compaction.cuh"
#include "search.cuh"
#include "shared_noise.cuh"
#include "weights.cuh"

// A table's labels are floats with their bits flipped: EMPTY is zero, and atomicMin keeps the largest.
constexpr float LEAST_PRIORITY = 1e-30f;

struct Neighborhoods {
  const index_t *indptr, *indices, *edge_ids, *rows;
  const weight_t* weights;  // null for ones
  const i64* offsets;       // of each of `rows` among the candidates; the last is -1 if a row is out of range
  i64 count, fanout;
  double* scales;  // null for fanout / degree
  Noise noise;
  i64 has_table;
  Compaction compaction;

  DEVICE i64 size() const { return offsets[count]; }
  DEVICE i64 degree(i64 seed) const { return offsets[seed + 1] - offsets[seed]; }
  DEVICE index_t id_at(i64 entry) const { return edge_ids ? edge_ids[entry] : (index_t)entry; }
  DEVICE double weight(index_t id) const { return weights ? (double)weight_value(weights[id]) : 1.0; }

  DEVICE double priority(index_t node, double weight) const {
    return has_table && weight > 0 ? (double)__uint_as_float(~compaction.table().label_of(node)) : weight;
  }

  DEVICE double chance(i64 seed, index_t node, double weight) const {
    return lesser(1.0, (scales ? scales[seed] : (double)fanout / degree(seed)) * priority(node, weight));
  }

  DEVICE Candidate operator[](i64 i) const {
    const i64 seed = row_of(offsets, count, i), entry = indptr[rows[seed]] + (i - offsets[seed]);
    const index_t node = indices[entry], id = id_at(entry);
    return {noise.of(node) < chance(seed, node, weight(id)), (index_t)seed, node, id};
  }
};

// Calls visit(node, weight) for each edge of a seed, with the threads of a block taking turns.
template <class Visit> DEVICE void for_each_edge(const Neighborhoods& near, i64 seed, Visit visit) {
  const i64 begin = near.indptr[near.rows[seed]], end = begin + near.degree(seed);
  for (i64 entry = begin + threadIdx.x; entry < end; entry += BLOCK) {
    visit(near.indices[entry], near.weight(near.id_at(entry)));
  }
}

DEVICE double block_total(double value) { return block_prefix(value).total; }

DEVICE double block_max(double value) {
  __shared__ double of_wave[WAVES];
  value = wave_max(value);
  __syncthreads();  // a previous call may still be reading
  of_wave[wave_id()] = value;
  __syncthreads();
  UNROLL for (int wave = 0; wave < WAVES; ++wave) value = greater(value, of_wave[wave]);
  return value;
}

// Solves sum(weight^2 / chance) = target, which gives the variance of `fanout` uniform picks. Each step
// is exact given which edges are certain, and can only add to those.
DEVICE double solve_scale(const Neighborhoods& near, i64 seed, double target) {
  for (double scale = 0;;) {
    double certain = 0, open = 0;
    for_each_edge(near, seed, [&](index_t node, double weight) {
      const double priority = near.priority(node, weight);
      const bool is_certain = scale * priority >= 1;
      certain += is_certain ? weight * weight : 0;
      open += is_certain || weight == 0 ? 0 : weight * weight / priority;
    });
    const double next = block_total(open) / (target - block_total(certain));
    if (!(next > scale)) return scale;
    scale = next;
  }
}

KERNEL fit_scales(Neighborhoods near) {
  if (near.size() < 0) return;
  for (i64 seed = blockIdx.x; seed < near.count; seed += gridDim.x) {
    double total = 0, squares = 0, keeps_all = 0;
    const double previous = near.has_table ? near.scales[seed] : 0;
    for_each_edge(near, seed, [&](index_t node, double weight) {
      if (is_bad_weight((weight_acc_t)weight)) near.compaction.tally->is_valid = 0;
      total += weight;
      squares += weight * weight;
      if (weight > 0) keeps_all = greater(keeps_all, 1 / near.priority(node, weight));
    });
    total = block_total(total);
    const double degree = near.degree(seed), excess = 1.0 / near.fanout - 1 / degree;
    double scale = 0;
    if (degree > near.fanout) scale = solve_scale(near, seed, total * total * excess + block_total(squares));
    else if (total > 0) scale = greater(near.has_table ? previous : near.fanout / total, block_max(keeps_all));
    if (threadIdx.x == 0) near.scales[seed] = scale;
  }
}

struct RoundArgs {
  Neighborhoods near;
  Compaction next;
};

// A node's next priority is the largest that any seed asks of it.
KERNEL raise_priorities(RoundArgs args) {
  const Neighborhoods& near = args.near;
  const IdTable table = args.next.table();
  FOR_EACH(i, near.size()) {
    const i64 seed = row_of(near.offsets, near.count, i), entry = near.indptr[near.rows[seed]] + (i - near.offsets[seed]);
    const index_t node = near.indices[entry];
    const double asked = near.scales[seed] * near.priority(node, near.weight(near.id_at(entry)));
    atomicMin(table.labels + table.insert(node), ~__float_as_uint(greater((float)asked, LEAST_PRIORITY)));
  }
}

KERNEL count_edges(Neighborhoods near) {
  if (thread_id() == 0 && near.size() < 0) near.compaction.tally->is_valid = 0;
  count_kept(near, near.compaction);
}

struct WriteArgs {
  Neighborhoods candidates;
  Kept out;
};

KERNEL write_edges(WriteArgs args) { write_kept(args.candidates, args.candidates.compaction, args.out); }

struct WeighArgs {
  Neighborhoods near;
  Kept kept;
  double* importances;
};

// Weight over chance, scaled to a mean of 1 among each seed's picks.
KERNEL weigh_picks(WeighArgs args) {
  const Kept& kept = args.kept;
  for (i64 seed = thread_id() / WAVE; seed < args.near.count; seed += thread_count() / WAVE) {
    const i64 begin = count_below(kept.src, kept.size, seed), end = count_below(kept.src, kept.size, seed + 1);
    double total = 0;
    for (i64 at = begin + lane_id(); at < end; at += WAVE) {
      const double weight = args.near.weight(kept.ids[at]);
      total += args.importances[at] = weight / args.near.chance(seed, kept.dst[at], weight);
    }
    total = group_sum(total, WAVE);
    for (i64 at = begin + lane_id(); at < end; at += WAVE) args.importances[at] *= (end - begin) / total;
  }
}
