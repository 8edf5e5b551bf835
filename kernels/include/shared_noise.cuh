// LABOR's random numbers: one for each node, which all seeds share. `Noise` in the launcher gives the same.
#pragma once
#include "random.cuh"

struct Noise {
  u64 first_key, last_key;
  double first_share, last_share;  // of the two keys' normal variates; their squares sum to 1

  DEVICE double of(i64 node) const {
    const double first = unit(derive(first_key, node));
    if (first_key == last_key) return first;
    return normcdf(first_share * normcdfinv(first) + last_share * normcdfinv(unit(derive(last_key, node))));
  }
};
