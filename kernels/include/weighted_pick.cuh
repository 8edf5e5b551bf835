// A whole wave picks from one weighted row, reading it WAVE entries at a time.
//
// Both functions write positions within the row to `picks`, and return how many, or -1 if the row has
// a bad weight. A lane holds one pick, so a fanout beyond WAVE takes several rounds.
#pragma once
#include "random.cuh"
#include "top_k.cuh"
#include "weights.cuh"

// A round reads 256 entries at any wave size. Each read in flight costs about ten registers.
constexpr int READS_IN_FLIGHT = 256 / WAVE;

DEVICE float logarithm(float x) { return logf(x); }
DEVICE float logarithm(double x) { return (float)log(x); }

// In (0, 1), and most precise near 0, where the picked draws lie.
DEVICE float race_draw(u64 row_key, i64 position) {
  return (float)(derive(row_key, position) | 1) * 5.4210105e-20f;  // just under 2^-64
}

// A round's draws, made while its weights are on their way. In a full round no branch parts them, so
// they overlap: one wave alone goes through a hub.
DEVICE void race_draws(u64 row_key, i64 base, i64 degree, float (&draws)[READS_IN_FLIGHT]) {
  const i64 first = base + lane_id();
  if (base + READS_IN_FLIGHT * WAVE <= degree) {
    UNROLL for (int i = 0; i < READS_IN_FLIGHT; ++i) draws[i] = race_draw(row_key, first + i * WAVE);
    return;
  }
  UNROLL for (int i = 0; i < READS_IN_FLIGHT; ++i) {
    if (base + i * WAVE >= degree) break;
    draws[i] = race_draw(row_key, first + i * WAVE);
  }
}

// The time at which an edge finishes an exponential race at the rate of its weight, as a logarithm
// so that the scale of the weights cannot matter. Bits of a float, made to sort as an integer,
// above the position, which breaks ties.
DEVICE u64 race_time(float draw, weight_acc_t weight, i64 position) {
  const u32 bits = __float_as_uint(logf(-log1pf(-draw)) - logarithm(weight));
  return (u64)(bits ^ (bits >> 31 ? ~0u : 1u << 31)) << 32 | (u32)position;
}

// Only an edge whose draw is below its weight times this can beat `time`, which spares most of a
// long row the logarithms. It errs on the high side.
DEVICE float bound_to_beat(u64 time) {
  const u32 bits = time >> 32;
  return fmaxf(expf(__uint_as_float(bits ^ (bits >> 31 ? 1u << 31 : ~0u))) * 1.001f, 1e-30f);
}

// For a row with no more positive weights than picks wanted.
DEVICE i64 take_all_positive(const WeightedRow& row, u32* picks) {
  i64 taken = 0;
  bool bad = false;
  for (i64 base = 0; base < row.degree; base += WAVE) {
    const weight_acc_t weight = row[base + lane_id()];
    const Lanes positive = ballot(weight > 0);
    bad |= is_bad_weight(weight);
    if (weight > 0) picks[taken + count_lanes((Lanes)(positive & lanes_before()))] = (u32)base + lane_id();
    taken += count_lanes(positive);
  }
  return any_lane(bad) ? -1 : taken;
}

// The first `fanout` to finish the race are a draw by successive sampling.
DEVICE i64 pick_distinct(const WeightedRow& row, u64 row_key, i64 fanout, u32* picks) {
  if (row.degree <= fanout) return take_all_positive(row, picks);
  u64 taken_up_to = 0;
  for (i64 taken = 0; taken < fanout; taken += WAVE) {
    const int wanted = (int)lesser(fanout - taken, (i64)WAVE);
    u64 held = NEVER, worst = NEVER;
    float bound = __uint_as_float(0x7f800000);
    u32 positive = 0, edges[READS_IN_FLIGHT];
    bool bad = false;
    UNROLL for (int i = 0; i < READS_IN_FLIGHT; ++i) edges[i] = row.edge(i * WAVE + lane_id());
    for (i64 base = 0; base < row.degree; base += WAVE * READS_IN_FLIGHT) {
      // The next edge ids are asked for now, so that a round costs one latency and not two.
      weight_acc_t weights[READS_IN_FLIGHT];
      UNROLL for (int i = 0; i < READS_IN_FLIGHT; ++i) weights[i] = row.weight(edges[i]);
      UNROLL for (int i = 0; i < READS_IN_FLIGHT; ++i) {
        edges[i] = row.edge(base + (READS_IN_FLIGHT + i) * WAVE + lane_id());
      }
      float draws[READS_IN_FLIGHT] = {};
      race_draws(row_key, base, row.degree, draws);
      UNROLL for (int i = 0; i < READS_IN_FLIGHT; ++i) {
        if (base + i * WAVE >= row.degree) break;
        const bool may_win = weights[i] > 0 && draws[i] <= weights[i] * bound;
        bad |= is_bad_weight(weights[i]);
        positive += weights[i] > 0;
        if (!any_lane(may_win)) continue;
        const u64 time = may_win ? race_time(draws[i], weights[i], base + i * WAVE + lane_id()) : NEVER;
        const u64 candidate = time > taken_up_to ? time : NEVER;
        if (i == 0 && base == 0) {  // most rows end here, and one by one nearly all would be admitted
          held = sorted(candidate);
          worst = shuffle(held, wanted - 1);
        } else {
          worst = admit(candidate, held, worst, wanted);
        }
        if (worst != NEVER) bound = bound_to_beat(worst);
      }
    }
    if (any_lane(bad)) return -1;
    if (group_sum(positive, WAVE) <= fanout) return take_all_positive(row, picks);
    if (lane_id() < wanted) picks[taken + lane_id()] = (u32)held;
    taken_up_to = worst;
  }
  return fanout;
}

// Each lane aims at a point of the row's total and watches the running sum pass it. Weights are
// divided by the largest, so that the total cannot overflow.
DEVICE i64 pick_with_replacement(const WeightedRow& row, u64 row_key, i64 fanout, u32* picks) {
  weight_acc_t largest = 0;
  double total = 0;
  bool bad = false;
  _Pragma("unroll 4")
  for (i64 position = lane_id(); position < row.degree; position += WAVE) {
    const weight_acc_t weight = row[position];
    bad |= is_bad_weight(weight);
    if (weight > largest) total = total * ((double)largest / weight) + 1, largest = weight;
    else if (weight > 0) total += (double)weight / largest;
  }
  if (any_lane(bad)) return -1;
  const double scale = wave_max(largest);
  if (scale == 0) return 0;
  total = group_sum(total * (largest / scale), WAVE);

  for (i64 first = 0; first < fanout; first += WAVE) {
    const i64 draw = first + lane_id();
    double aim = draw < fanout ? unit(derive(row_key, draw)) * total : -1;
    i64 pick = 0;
    for (i64 base = 0; base < row.degree && any_lane(aim >= 0); base += WAVE) {
      const weight_acc_t weight = row[base + lane_id()];
      const Lanes positive = ballot(weight > 0);
      const double sum = wave_running_sum(weight / scale);
      int passed = 0;
      for (int step = WAVE / 2; step > 0; step /= 2) {
        if (shuffle(sum, passed + step - 1) <= aim) passed += step;
      }
      // Rounding may leave the aim on a zero weight or past the end: settle on the nearest positive.
      const Lanes onward = positive >> passed;
      if (aim >= 0 && positive) {
        pick = base + (onward ? passed + first_lane(onward) : 63 - __clzll((i64)positive));
      }
      aim -= shuffle(sum, WAVE - 1);
    }
    if (draw < fanout) picks[draw] = (u32)pick;
  }
  return fanout;
}

DEVICE i64 pick_weighted(WeightedRow row, u64 row_key, i64 fanout, bool replace, u32* picks) {
  row.begin = wave_uniform(row.begin), row.degree = wave_uniform(row.degree), row_key = wave_uniform(row_key);
  return replace ? pick_with_replacement(row, row_key, fanout, picks)
                 : pick_distinct(row, row_key, fanout, picks);
}
