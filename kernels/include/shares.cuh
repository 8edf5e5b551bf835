// A fused kernel's values, and the tables that they are read from and stored to.
//
// A value has HEADS heads of DEPTH features. HEAD_LANES neighbouring lanes take a head, and its vectors
// are strided among them. A value of depth 1 is held by all of those lanes alike.
#pragma once
#include "lane_groups.cuh"
#include "numeric.cuh"
#include "random.cuh"

DEVICE int lane_in_head() { return threadIdx.x % HEAD_LANES; }

// One lane's share of a value.
template <int DEPTH> struct Share {
  static constexpr int STEP = DEPTH == 1 ? 1 : VEC, ROUND = HEAD_LANES * VEC;
  static constexpr int VECTORS = (DEPTH + ROUND - 1) / ROUND, COUNT = VECTORS * STEP;
  acc_t at[COUNT];

  DEVICE acc_t operator[](int k) const { return at[DEPTH == 1 ? 0 : k]; }
  // A vector past the end of the head repeats the first, so that loads need no test. Sums and stores skip it.
  DEVICE static bool owns(int vector) { return DEPTH % ROUND == 0 || vector * ROUND + lane_in_head() * VEC < DEPTH; }
  DEVICE static int feature(int vector) { return DEPTH > 1 && owns(vector) ? vector * ROUND + lane_in_head() * VEC : 0; }
};

#define EACH(count) UNROLL for (int k = 0; k < (count); ++k)
#define LET(name, depth, ...) \
  Share<depth> name;          \
  EACH(name.COUNT) name.at[k] = __VA_ARGS__;

// The sum of a * b over a head. Every lane of the wave must call it.
//
// Half as many lanes give the same bits if they set IS_HALVED: the first exchange then happens within each lane.
template <bool IS_HALVED, int A, int B> DEVICE Share<1> dot_over_head(const Share<A>& a, const Share<B>& b) {
  using Value = Share<(A > B ? A : B)>;
  acc_t sums[2] = {};
  UNROLL for (int vector = 0; vector < Value::VECTORS; ++vector) {
    acc_t &sum = sums[IS_HALVED * vector % 2], more = sum;
    EACH(Value::STEP) more = multiply_add(a[vector * Value::STEP + k], b[vector * Value::STEP + k], more);
    if (Value::owns(vector)) sum = more;
  }
  constexpr int LANES = IS_HALVED ? HEAD_LANES : HEAD_LANES / 2;
  acc_t sum = sums[0] + (IS_HALVED || !LANES ? sums[1] : shuffle_xor(sums[0], LANES));
  UNROLL for (int step = 1; step < LANES; step *= 2) {
    sum += step < NEAR_LANES ? from_near_group(sum, step) : shuffle_xor(sum, step);
  }
  return {{sum}};
}

// The edges that a lane has in flight. As with a Reader, they are found a batch ahead of their features.
struct Edges {
  u32 neighbors[IN_FLIGHT], ids[IN_FLIGHT];

  DEVICE void find(const index_t* indices, const index_t* edge_ids, u32 begin, const Batch& batch) {
    if (!batch.any()) return;
    EACH(IN_FLIGHT) neighbors[k] = (u32)indices[begin + batch.position(k)];
    if (edge_ids) EACH(IN_FLIGHT) ids[k] = (u32)edge_ids[begin + batch.position(k)];
    else EACH(IN_FLIGHT) ids[k] = begin + batch.position(k);
  }
};

template <class V, int COUNT> struct alignas(sizeof(V) * COUNT) Run {
  V at[COUNT];
  DEVICE V operator[](int k) const { return at[k]; }
};
template <class V, int COUNT, bool = sizeof(V) == 2 && COUNT != 1> struct Stored { using type = Run<V, COUNT>; };
template <class V, int COUNT> struct Stored<V, COUNT, true> { using type = Words<V, COUNT>; };

// A table of edge ids is an argmax, and reads as whether it names this edge.
template <class V> DEVICE acc_t as_value(V stored, u32) { return widen(stored); }
DEVICE acc_t as_value(u32 argmax, u32 edge) { return argmax == edge; }
DEVICE acc_t as_value(u8 outcome, u32) { return outcome != 0; }

enum Place { AT_ROW, AT_NEIGHBOR, AT_EDGE, EVERYWHERE };

// A table has all the heads, or one that serves them all. What does not depend on the edge is loaded once.
template <class V, Place PLACE, int TABLE_HEADS, int DEPTH> struct Table {
  using Value = Share<DEPTH>;
  using Vector = typename Stored<V, Value::STEP>::type;
  static constexpr bool VARIES = PLACE == AT_NEIGHBOR || PLACE == AT_EDGE;
  const V* head_start;
  Vector loaded[VARIES ? IN_FLIGHT : 1][Value::VECTORS];

  DEVICE Table(const void* table, u32 row, int head) : head_start((const V*)table + (TABLE_HEADS > 1) * head * DEPTH) {
    if (!VARIES) load_row(0, PLACE == AT_ROW ? row : 0);
  }
  DEVICE void fetch(const Edges& edges) {
    if (VARIES) EACH(IN_FLIGHT) load_row(k, PLACE == AT_EDGE ? edges.ids[k] : edges.neighbors[k]);
  }
  DEVICE void load_row(int i, u32 row) {
    EACH(Value::VECTORS) {
      const auto* from = (const Vector*)(head_start + Value::feature(k) + (u64)row * (TABLE_HEADS * DEPTH));
      if constexpr (PLACE == AT_EDGE && sizeof(Vector) > 1 && sizeof(Vector) <= 16) loaded[i][k] = load_once(from);
      else loaded[i][k] = *from;
    }
  }
  DEVICE Value read(int i, u32 edge) const {
    LET(value, DEPTH, as_value(loaded[VARIES ? i : 0][k / Value::STEP][k % Value::STEP], edge))
    return value;
  }
};

// Reads as a table of uniform numbers in [0, 1), one for each edge and feature. Only its seed is stored.
template <int TABLE_HEADS, int DEPTH> struct Noise {
  using Value = Share<DEPTH>;
  u64 seed;
  u32 head_start;

  DEVICE Noise(const void* seed, u32, int head) : seed(*(const u64*)seed), head_start((TABLE_HEADS > 1) * head * DEPTH) {}
  DEVICE void fetch(const Edges&) {}
  DEVICE Value read(int, u32 edge) const {
    const u64 first = (u64)edge * (TABLE_HEADS * DEPTH) + head_start;
    LET(value, DEPTH, (u32)(derive(seed, first + Value::feature(k / Value::STEP) + k % Value::STEP) >> 40) * 0x1p-24f)
    return value;
  }
};

DEVICE void narrow(u32 edge, u32& to) { to = edge; }
DEVICE void narrow(float outcome, u8& to) { to = outcome != 0; }
template <class V> DEVICE void narrow(double x, V& to) { narrow((float)x, to); }

// Stores a lane's share of one head in a table of (rows, HEADS, DEPTH).
template <class V, int DEPTH, class From> DEVICE void store(void* table, u32 row, int head, const From* share) {
  using Value = Share<DEPTH>;
  UNROLL for (int vector = 0; vector < Value::VECTORS; ++vector) {
    Run<V, Value::STEP> run;
    EACH(Value::STEP) narrow(share[vector * Value::STEP + k], run.at[k]);
    V* to = (V*)table + ((u64)row * HEADS + head) * DEPTH + Value::feature(vector);
    if (Value::owns(vector)) *(decltype(run)*)to = run;
  }
}
