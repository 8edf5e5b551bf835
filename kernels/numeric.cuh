// Feature values: stored as Real, computed as Wide (float32 or more), moved VEC at a time.
// Vectors start at multiples of ALIGN values, which is VEC or 1.
#pragma once
#include "portable.cuh"

DEVICE float widen(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
DEVICE float widen(float x) { return x; }
DEVICE double widen(double x) { return x; }

DEVICE void narrow(float x, f16& to) { to.bits = half_bits(x); }
DEVICE void narrow(float x, bf16& to) {
  const u32 bits = __float_as_uint(x);
  to.bits = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties to even
}
DEVICE void narrow(float x, float& to) { to = x; }
DEVICE void narrow(double x, double& to) { to = x; }

using Wide = decltype(widen(Real()));

DEVICE Wide not_a_number() { return __uint_as_float(0x7fc00000); }
DEVICE Wide infinity() { return __uint_as_float(0x7f800000); }
DEVICE Wide lowest_finite() {
  return sizeof(Wide) == 4 ? (Wide)-3.4028234663852886e38 : (Wide)-1.7976931348623157e308;
}
DEVICE float exponential(float x) { return expf(x); }
DEVICE double exponential(double x) { return exp(x); }
DEVICE float max_skipping_nan(float a, float b) { return fmaxf(a, b); }
DEVICE double max_skipping_nan(double a, double b) { return fmax(a, b); }

// Aligned so that it moves in the widest loads there are. The launcher picks VEC to suit.
template <class V> struct alignas(sizeof(V) * ALIGN < 16 ? sizeof(V) * ALIGN : 16) Vec {
  V at[VEC];
};

template <class V> DEVICE Vec<V> load(const V* from) { return *(const Vec<V>*)from; }

// 16-bit values are loaded as whole words and taken apart only when used. Compilers otherwise
// unpack each load at once, which doubles the registers that loads in flight take.
template <class V, int COUNT = VEC> struct alignas(sizeof(V) * COUNT) Words {
  u32 word[COUNT / 2];
  DEVICE Wide operator[](int i) const { return widen(V{(u16)(word[i / 2] >> i % 2 * 16)}); }
  DEVICE void fill(V value) {
    UNROLL for (int i = 0; i < COUNT / 2; ++i) word[i] = value.bits * 0x10001u;
  }
};
template <class V> struct alignas(sizeof(V) * ALIGN) Values {
  V value[VEC];
  DEVICE Wide operator[](int i) const { return widen(value[i]); }
  DEVICE void fill(V one) {
    UNROLL for (int i = 0; i < VEC; ++i) value[i] = one;
  }
};
template <class V, bool PACKED> struct Packing { using type = Values<V>; };
template <class V> struct Packing<V, true> { using type = Words<V>; };
using Loaded = Packing<Real, sizeof(Real) == 2 && ALIGN != 1>::type;

DEVICE Loaded load_reals(const Real* from) { return *(const Loaded*)from; }

DEVICE Vec<Real> narrowed(const Vec<Wide>& values) {
  Vec<Real> reals;
  UNROLL for (int i = 0; i < VEC; ++i) narrow(values.at[i], reals.at[i]);
  return reals;
}

DEVICE void store_reals(Real* to, const Vec<Wide>& values) { *(Vec<Real>*)to = narrowed(values); }

// The same for edge data that passes by once, while tables that are read at random stay in the cache.
// Templates, because they do not compile for every VEC and ALIGN.
template <class V = Loaded> DEVICE V stream_in(const Real* from) { return load_once((const V*)from); }
template <class V = Vec<Real>> DEVICE void stream_out(Real* to, const Vec<Wide>& values) {
  store_once<V>((V*)to, narrowed(values));
}
