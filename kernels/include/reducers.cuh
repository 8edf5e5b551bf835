// Each reduction, described once: its start, how it takes a value, and how two states merge.
// `neutral` is a value that changes nothing. Min is max of the negated values.
#pragma once
#include "numeric.cuh"
#include "threads.cuh"

struct Sum {
  acc_t value;
  DEVICE static acc_t neutral() { return 0; }
  DEVICE static Sum start() { return {0}; }
  DEVICE void take(acc_t next, u32) { value += next; }
  DEVICE void merge(const Sum& other) { value += other.value; }
  DEVICE Sum from_lane_xor(int mask) const { return {shuffle_xor(value, mask)}; }
};

struct Product {
  acc_t value;
  DEVICE static acc_t neutral() { return 1; }
  DEVICE static Product start() { return {1}; }
  DEVICE void take(acc_t next, u32) { value *= next; }
  DEVICE void merge(const Product& other) { value *= other.value; }
  DEVICE Product from_lane_xor(int mask) const { return {shuffle_xor(value, mask)}; }
};

// NaN is skipped, and so also stands for "nothing yet": a true -inf can still win.
struct Max {
  acc_t value;
  DEVICE static acc_t neutral() { return not_a_number(); }
  DEVICE static Max start() { return {neutral()}; }
  DEVICE void take(acc_t next, u32) { value = max_skipping_nan(value, next); }
  DEVICE void merge(const Max& other) { take(other.value, 0); }
  DEVICE Max from_lane_xor(int mask) const { return {shuffle_xor(value, mask)}; }
};

constexpr u32 NO_ARGMAX = ~0u;

// Of equal values the first entry wins. A lane takes its entries in ascending order.
struct ArgMax {
  acc_t value;
  u32 entry;
  DEVICE static acc_t neutral() { return not_a_number(); }
  DEVICE static ArgMax start() { return {neutral(), NO_ARGMAX}; }
  DEVICE void take(acc_t next, u32 at) {
    const bool wins = !(next <= value) && next == next;
    value = wins ? next : value;
    entry = wins ? at : entry;
  }
  DEVICE void merge(const ArgMax& other) {
    if (other.value == value) entry = lesser(entry, other.entry);
    else take(other.value, other.entry);
  }
  DEVICE ArgMax from_lane_xor(int mask) const {
    return {shuffle_xor(value, mask), shuffle_xor(entry, mask)};
  }
};

// torch's maximum: NaN beats every number. Of equals the first entry wins, in whatever order they are taken.
struct ArgMaxOrNan {
  acc_t value;
  u32 entry;
  DEVICE static acc_t neutral() { return -infinity(); }
  DEVICE static ArgMaxOrNan start() { return {neutral(), NO_ARGMAX}; }
  DEVICE void take(acc_t next, u32 at) {
    const bool ties = next == value || (next != next && value != value);
    const bool wins = ties ? at < entry : next > value || next != next;
    value = wins ? next : value;
    entry = wins ? at : entry;
  }
  DEVICE void merge(const ArgMaxOrNan& other) { take(other.value, other.entry); }
  DEVICE ArgMaxOrNan from_lane_xor(int mask) const {
    return {shuffle_xor(value, mask), shuffle_xor(entry, mask)};
  }
};

// The largest logit, and the sum of exp(logit - largest), in one pass.
struct Softmax {
  acc_t value, sum;
  DEVICE static acc_t neutral() { return -infinity(); }
  DEVICE static Softmax start() { return {lowest_finite(), 0}; }
  DEVICE void take(acc_t next, u32) { merge({next, 1}); }
  DEVICE void merge(const Softmax& other) {
    const bool rises = other.value > value;
    const acc_t ratio = exponential(rises ? value - other.value : other.value - value);
    sum = rises ? sum * ratio + other.sum : sum + other.sum * ratio;
    value = rises ? other.value : value;
  }
  DEVICE Softmax from_lane_xor(int mask) const {
    return {shuffle_xor(value, mask), shuffle_xor(sum, mask)};
  }

  // Once every logit is taken, `sum` becomes its inverse, which `weight` needs.
  DEVICE void invert() { sum = value == infinity() ? not_a_number() : 1 / sum; }
  DEVICE acc_t weight(acc_t logit) const { return exponential(logit - value) * sum; }
};
