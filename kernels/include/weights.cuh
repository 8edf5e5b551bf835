// Edge weights of any type that sampling accepts.
#pragma once
#include "portable.cuh"

DEVICE float weight_value(u8 x) { return x; }
DEVICE float weight_value(i8 x) { return x; }
DEVICE float weight_value(f16 x) { return widen(x); }
DEVICE float weight_value(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
DEVICE float weight_value(float x) { return x; }
DEVICE double weight_value(double x) { return x; }

using weight_acc_t = decltype(weight_value(weight_t()));

// Negative, infinite and NaN weights are all refused.
DEVICE bool is_bad_weight(weight_acc_t weight) { return !(weight >= 0 && weight - weight == 0); }

// Edge ids are below 2^32 - 1. Past the row's end the weight is 0.
struct WeightedRow {
  const weight_t* weights;
  const index_t* edge_ids;
  i64 begin, degree;

  DEVICE u32 edge(i64 position) const {
    return position >= degree ? ~0u : edge_ids ? (u32)in_global_memory(edge_ids)[begin + position] : (u32)(begin + position);
  }
  DEVICE weight_acc_t weight(u32 edge) const { return edge == ~0u ? 0 : weight_value(in_global_memory(weights)[edge]); }
  DEVICE weight_acc_t operator[](i64 position) const { return weight(edge(position)); }
};
