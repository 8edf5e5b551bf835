// Random walks along a sequence of relations, and node2vec's. The walks depend on the key alone.
//
// A thread takes a walk, and picks by weight from running sums that `sum_rows` has stored. Where that would read
// more than the walks do, a wave takes a walk and sums only the rows that it visits, in the same order.
// A bad start, chance of stopping or visited weight sets `failed`, which starts as zero.
//
// Parameters: index_t.
using weight_t = double;
#include "random.cuh"
#include "search.cuh"
#include "threads.cuh"
#include "weights.cuh"

constexpr int IN_FLIGHT = 4;  // the weights that a lane loads before it uses any

// The relations of a metapath may differ in this, so it is no parameter.
enum WeightType : i64 { FLOAT, DOUBLE, F16, BF16, U8, I8 };

struct Relation {
  const index_t *indptr, *indices, *edge_ids;
  const void* weights;  // by edge id, or null
  WeightType weight_type;
  double* sums;  // null, or for each entry the sum of its row's weights up to and including it

  DEVICE i64 edge(i64 entry) const { return edge_ids ? in_global_memory(edge_ids)[entry] : entry; }
  template <class V> DEVICE double load(i64 id) const { return weight_value(in_global_memory((const V*)weights)[id]); }
  DEVICE double weight(i64 entry) const {
    const i64 id = edge(entry);
    if (weight_type == FLOAT) return load<float>(id);
    if (weight_type == DOUBLE) return load<double>(id);
    if (weight_type == F16) return load<f16>(id);
    if (weight_type == BF16) return load<bf16>(id);
    return weight_type == U8 ? load<u8>(id) : load<i8>(id);
  }
};

struct Row { i64 begin, end; };

DEVICE Row row_at(const Relation& relation, i64 node) {
  const index_t* indptr = in_global_memory(relation.indptr);
  return {indptr[node], indptr[node + 1]};
}

// A wave calls visit(entry, running sum) along a row, and returns the total. A bad weight makes that NaN.
template <class Visit> DEVICE double scan_weights(const Relation& relation, Row row, Visit visit) {
  double total = 0;
  for (i64 base = row.begin; base < row.end; base += IN_FLIGHT * WAVE) {
    double weights[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      const i64 entry = base + i * WAVE + lane_id();
      weights[i] = entry < row.end ? relation.weight(entry) : 0;
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      if (base + i * WAVE >= row.end) break;
      const double sum = total + wave_running_sum(weights[i] < 0 ? with_bits_of<double>(~0ull) : weights[i]);
      if (const i64 entry = base + i * WAVE + lane_id(); entry < row.end) visit(entry, sum);
      total = shuffle(sum, WAVE - 1);
    }
  }
  return total;
}

struct SumArgs {
  Relation relation;
  i64 num_rows;
};

KERNEL sum_rows(SumArgs args) {
  FOR_EACH(i, args.num_rows * WAVE) {
    scan_weights(args.relation, row_at(args.relation, i / WAVE),
                 [&](i64 entry, double sum) { args.relation.sums[entry] = sum; });
  }
}

// An entry of the row, uniformly or by weight, or -1 if there is none to take. LANES threads ask together.
template <int LANES> DEVICE i64 pick_entry(const Relation& relation, Row row, u64 bits, u32* failed) {
  if (row.begin == row.end) return -1;
  if (!relation.weights) return row.begin + below(bits, row.end - row.begin);
  const double* sums = in_global_memory(relation.sums);
  const double total = LANES == 1 ? sums[row.end - 1] : scan_weights(relation, row, [](i64, double) {});
  if (is_bad_weight(total)) *failed = 1;
  if (is_bad_weight(total) || total == 0) return -1;
  const double aim = unit(bits) * total;
  if (LANES > 1) {
    i64 passed = 0;
    scan_weights(relation, row, [&](i64, double sum) { passed += sum <= aim; });
    return lesser(row.begin + group_sum(passed, LANES), row.end - 1);
  }
  for (i64 last = row.end - 1; row.begin < last;) {
    const i64 middle = (row.begin + last) >> 1;
    if (sums[middle] <= aim) row.begin = middle + 1;
    else last = middle;
  }
  return row.begin;
}

// A walk that has ended is filled with -1.
struct Walks {
  const index_t* starts;
  i64 count, length, num_rows;
  u64 key;
  index_t *nodes, *edges;  // `edges` may be null
  u32* failed;

  DEVICE i64 start(i64 walk) const {
    const i64 node = nodes[walk * (length + 1)] = starts[walk];
    if ((u64)node < (u64)num_rows) return node;
    *failed = 1;
    return -1;
  }

  // Stores step `i` along that entry, and returns where it leads.
  DEVICE i64 take(i64 walk, i64 i, const Relation& relation, i64 entry) const {
    const index_t node = entry < 0 ? -1 : in_global_memory(relation.indices)[entry];
    if (edges) edges[walk * length + i] = (index_t)(entry < 0 ? -1 : relation.edge(entry));
    return nodes[walk * (length + 1) + i + 1] = node;
  }
};

struct WalkArgs {
  Walks walks;
  Relation first;
  const Relation* metapath;  // null if every step is along the first relation
  const double* stops;       // null, or the chance of ending before each step
};

// The LANES threads of a walk all store the same values.
template <int LANES> DEVICE void walk_along(const WalkArgs& args) {
  const Walks& walks = args.walks;
  FOR_EACH(i, args.stops ? walks.length : 0) {
    if (!(args.stops[i] >= 0 && args.stops[i] <= 1)) *walks.failed = 1;
  }
  FOR_EACH(thread, walks.count * LANES) {
    const i64 walk = thread / LANES;
    const u64 key = derive(walks.key, walk);
    Relation relation = args.first;
    for (i64 i = 0, node = walks.start(walk); i < walks.length; ++i) {
      if (args.metapath) relation = args.metapath[i];
      i64 entry = -1;
      if (node >= 0 && !(args.stops && unit(derive(key, 2 * i + 1)) < args.stops[i])) {
        entry = pick_entry<LANES>(relation, row_at(relation, node), derive(key, 2 * i), walks.failed);
      }
      node = walks.take(walk, i, relation, entry);
    }
  }
}

KERNEL random_walk(WalkArgs args) { walk_along<1>(args); }
KERNEL walk_and_sum(WalkArgs args) { walk_along<WAVE>(args); }

struct Node2vecArgs {
  Walks walks;
  Relation relation;       // each row ascends
  double back, near, far;  // the bias of a step, by its end's distance from the previous node; the largest is 1

  DEVICE double bias(i64 entry, i64 previous) const {
    const i64 node = relation.indices[entry];
    if (node == previous) return back;
    return near == far || find_entry(relation.indptr, relation.indices, node, previous) >= 0 ? near : far;
  }
};

// Rejection sampling. After as many tries as the row has entries, going through the row is no dearer, and it
// has the same law. So no bias, however small, makes a step take long.
DEVICE i64 pick_biased(const Node2vecArgs& args, Row row, i64 previous, u64 key) {
  for (i64 tried = 0; tried < row.end - row.begin; ++tried) {
    const i64 entry = pick_entry<1>(args.relation, row, derive(key, 2 * tried + 1), args.walks.failed);
    if (entry < 0 || previous < 0 || unit(derive(key, 2 * tried + 2)) < args.bias(entry, previous)) return entry;
  }
  const auto share = [&](i64 entry) {
    return args.bias(entry, previous) * (args.relation.weights ? args.relation.weight(entry) : 1);
  };
  double total = 0, sum = 0;
  for (i64 entry = row.begin; entry < row.end; ++entry) total += share(entry);
  const double aim = unit(derive(key, 0)) * total;
  for (i64 entry = row.begin; entry < row.end; ++entry) {
    if ((sum += share(entry)) > aim) return entry;
  }
  return -1;
}

KERNEL node2vec_walk(Node2vecArgs args) {
  FOR_EACH(walk, args.walks.count) {
    const u64 key = derive(args.walks.key, walk);
    for (i64 i = 0, previous = -1, node = args.walks.start(walk); i < args.walks.length; ++i) {
      const i64 entry = node < 0 ? -1 : pick_biased(args, row_at(args.relation, node), previous, derive(key, i));
      previous = node;
      node = args.walks.take(walk, i, args.relation, entry);
    }
  }
}
