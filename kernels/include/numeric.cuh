// Feature values: stored as scalar_t, computed as acc_t (float32 or more), moved VEC at a time.
// Vectors start at multiples of ALIGN values, which divides VEC.
#pragma once
#include "portable.cuh"

DEVICE float widen(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
DEVICE float widen(float x) { return x; }
DEVICE double widen(double x) { return x; }

DEVICE void narrow(float x, f16& to) { to.bits = half_bits(x); }
DEVICE void narrow(float x, bf16& to) { to.bits = __float_as_uint(nearest_bfloat16(x)) >> 16; }
DEVICE void narrow(float x, float& to) { to = x; }
DEVICE void narrow(double x, double& to) { to = x; }

using acc_t = decltype(widen(scalar_t()));

DEVICE acc_t not_a_number() { return __uint_as_float(0x7fc00000); }
DEVICE acc_t infinity() { return __uint_as_float(0x7f800000); }
DEVICE acc_t lowest_finite() {
  return sizeof(acc_t) == 4 ? (acc_t)-3.4028234663852886e38 : (acc_t)-1.7976931348623157e308;
}
DEVICE float exponential(float x) { return expf(x); }
DEVICE double exponential(double x) { return exp(x); }
DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
// A few instructions, for a relative error that grows with x to about |x| / 2^23.
DEVICE float fast_exp(float x) { return __expf(x); }
DEVICE double fast_exp(double x) { return exp(x); }
DEVICE float sigmoid(float x) { return __fdividef(1, 1 + fast_exp(-x)); }
DEVICE double sigmoid(double x) { return 1 / (1 + exp(-x)); }
DEVICE float max_skipping_nan(float a, float b) { return fmaxf(a, b); }
DEVICE double max_skipping_nan(double a, double b) { return fmax(a, b); }

// Aligned so that it moves in the widest loads there are. The launcher picks VEC to suit.
template <class V> struct alignas(sizeof(V) * ALIGN < 16 ? sizeof(V) * ALIGN : 16) Vec {
  V at[VEC];
};

template <class V> DEVICE Vec<V> load(const V* from) { return *(const Vec<V>*)from; }

// 16-bit values are loaded as whole words and taken apart only when used. Compilers otherwise
// unpack each load at once, which doubles the registers that loads in flight take.
template <class V, int COUNT = VEC> struct alignas(sizeof(V) * ALIGN) Words {
  u32 word[COUNT / 2];
  DEVICE acc_t operator[](int i) const { return widen(V{(u16)(word[i / 2] >> i % 2 * 16)}); }
  DEVICE void fill(V value) {
    UNROLL for (int i = 0; i < COUNT / 2; ++i) word[i] = value.bits * 0x10001u;
  }
};
template <class V> struct alignas(sizeof(V) * ALIGN) Values {
  V value[VEC];
  DEVICE acc_t operator[](int i) const { return widen(value[i]); }
  DEVICE void fill(V one) {
    UNROLL for (int i = 0; i < VEC; ++i) value[i] = one;
  }
};
template <class V, bool PACKED> struct Packing { using type = Values<V>; };
template <class V> struct Packing<V, true> { using type = Words<V>; };
using Loaded = Packing<scalar_t, sizeof(scalar_t) == 2 && ALIGN != 1>::type;

DEVICE Loaded load_scalars(const scalar_t* from) { return *(const Loaded*)from; }

DEVICE Vec<scalar_t> narrowed(const Vec<acc_t>& values) {
  Vec<scalar_t> scalars;
  UNROLL for (int i = 0; i < VEC; ++i) narrow(values.at[i], scalars.at[i]);
  return scalars;
}

DEVICE void store_scalars(scalar_t* to, const Vec<acc_t>& values) { *(Vec<scalar_t>*)to = narrowed(values); }

// For edge data, which is used once and should not push the gathered tables out of the cache.
// Templates, because they do not compile for every VEC and ALIGN.
template <class V = Loaded> DEVICE V load_scalars_once(const scalar_t* from) { return load_once((const V*)from); }
template <class V = Vec<scalar_t>> DEVICE void store_scalars_once(scalar_t* to, const Vec<acc_t>& values) {
  store_once<V>((V*)to, narrowed(values));
}
