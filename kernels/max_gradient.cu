// The gradient of a max or min for the sources: each destination's value goes to the source of its argmax.
//
// That is work for each node and feature, where an SpMM under the argmax has work for each edge and feature.
// A thread takes one value. Float atomics would add in a varying order, so the values that meet in one place
// are added as integers, in units that the largest of them sets. The kernels run in the order written, and
// the result is deterministic.
//
// Parameters: index_t, scalar_t (not double).
constexpr int VEC = 1, ALIGN = 1;
#include "numeric.cuh"
#include "threads.cuh"

constexpr u32 INFINITE = 0x7f800000, SIGN = 1u << 31;

struct ScatterArgs {
  const scalar_t* gradient;  // (num_dst, width), as is `argmax`
  const u32* argmax;
  const index_t* src;  // of each edge
  i64 num_src, num_dst, width;
  i64 precision;  // the bits that the largest value may take, so that no sum overflows
  u32* largest;   // (num_src, width), as are the rest: the bits of the largest magnitude; starts as zeros
  u64* sums;      // starts as zeros
  scalar_t* out;

  // Where value `at` goes, or -1.
  DEVICE i64 target(i64 at) const {
    const u32 edge = argmax[at];
    return edge == ~0u ? -1 : src[edge] * width + at - quotient(at, width) * width;
  }

  // 2^(sign * n), where n scales a value whose magnitude has those bits to below 2^precision.
  DEVICE double scale(u32 magnitude, int sign) const {
    return with_bits_of<double>((u64)(1023 + sign * (precision + 126 - (i64)(magnitude >> 23))) << 52);
  }
};

KERNEL find_largest(ScatterArgs args) {
  FOR_EACH(at, args.num_dst * args.width) {
    const i64 to = args.target(at);
    const u32 magnitude = __float_as_uint(widen(args.gradient[at])) & ~SIGN;
    if (to >= 0 && magnitude) atomicMax(args.largest + to, magnitude);
  }
}

// Where an infinity arrives, the sum counts the positive ones in its low half and the negative in its high.
KERNEL add_scaled(ScatterArgs args) {
  FOR_EACH(at, args.num_dst * args.width) {
    const i64 to = args.target(at);
    const float value = widen(args.gradient[at]);
    if (to < 0 || value == 0) continue;
    const u32 largest = args.largest[to];
    if (largest < INFINITE) atomicAdd(args.sums + to, (u64)(i64)(value * args.scale(largest, 1)));
    else if ((__float_as_uint(value) & ~SIGN) == INFINITE) atomicAdd(args.sums + to, value > 0 ? 1ull : 1ull << 32);
  }
}

KERNEL write_sums(ScatterArgs args) {
  FOR_EACH(at, args.num_src * args.width) {
    const u32 largest = args.largest[at];
    const u64 sum = args.sums[at];
    float value = not_a_number();
    if (largest < INFINITE) value = (float)((i64)sum * args.scale(largest, -1));
    else if (largest == INFINITE && !((u32)sum && sum >> 32)) value = (u32)sum ? infinity() : -infinity();
    narrow(value, args.out[at]);
  }
}
