// Everything in which HIP and CUDA differ. No other file names a vendor or a wave size.
//
// The runtime defines WAVE, from the device's properties, and BLOCK ahead of this file.
// There are no system includes: hipRTC has none that can be relied on.
#pragma once

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

// The 16-bit floats travel as bits, since neither vendor's header may be present.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#define DEVICE __device__ inline __attribute__((always_inline))
// A kernel takes one struct, whose fields are pointers, 64-bit numbers, enums or other such structs.
// The launcher reads its declaration from the source, and fills it by name.
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#define UNROLL _Pragma("unroll")
#define KEEP_ROLLED _Pragma("unroll 1")

// Every lane of the wave must reach a shuffle, a ballot or a wave_sync together.
// `product` is rounded by itself: it is never contracted with a sum that follows.
#if defined(__HIP__) || defined(__HIPCC_RTC__)

#if defined(__GFX9__)
static_assert(WAVE == 64, "this architecture has waves of 64 lanes");
#else
static_assert(WAVE == 32, "this architecture has waves of 32 lanes");
#endif

template <class V> DEVICE V shuffle(V value, int lane) { return __shfl(value, lane); }
template <class V> DEVICE V shuffle_xor(V value, int mask) { return __shfl_xor(value, mask); }
// Within 16 lanes, DPP moves a value as part of the instruction that uses it. A shuffle goes through LDS.
constexpr int NEAR_LANES = 16;
DEVICE float from_near_group(float value, int lanes) {
  constexpr int SWAP_ONES = 0xb1, SWAP_TWOS = 0x4e, MIRROR_EIGHT = 0x141, MIRROR_SIXTEEN = 0x140;
#define DPP(pattern) __uint_as_float(__builtin_amdgcn_mov_dpp((int)__float_as_uint(value), pattern, 0xf, 0xf, true))
  if (lanes < 4) return lanes == 1 ? DPP(SWAP_ONES) : DPP(SWAP_TWOS);
  return lanes == 4 ? DPP(MIRROR_EIGHT) : DPP(MIRROR_SIXTEEN);
#undef DPP
}
DEVICE u32 wave_uniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }
// The compiler loses track of a pointer that was read from memory or may be null. It then uses flat
// loads, which also wait on LDS and cannot be waited for one by one.
template <class V> DEVICE V* in_global_memory(V* pointer) {
  return (V*)(V __attribute__((address_space(1)))*)(u64)pointer;
}
#if WAVE == 64
using Lanes = u64;
#else
using Lanes = u32;
#endif
DEVICE Lanes ballot(bool vote) { return (Lanes)__ballot(vote); }
DEVICE void wave_sync() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
DEVICE float widen(f16 x) { return (float)__builtin_bit_cast(_Float16, x.bits); }
DEVICE u16 half_bits(float x) { return __builtin_bit_cast(u16, (_Float16)x); }
template <class V> DEVICE V product(V a, V b) {
#pragma clang fp contract(off)
  return a * b;
}
#define COPY_BYTES __builtin_memcpy
using u128 = u32 __attribute__((vector_size(16)));
// The empty asm keeps the compiler from merging this load with a plain one in another branch, which drops the hint.
template <class V> DEVICE V load_bits_once(const V* from) {
  asm volatile("");
  const V bits = __builtin_nontemporal_load(from);
  asm volatile("");
  return bits;
}
template <class V> DEVICE void store_bits_once(V* to, V bits) { __builtin_nontemporal_store(bits, to); }

#else

static_assert(WAVE == 32, "CUDA has warps of 32 lanes");
template <class V> DEVICE V shuffle(V value, int lane) { return __shfl_sync(~0u, value, lane); }
template <class V> DEVICE V shuffle_xor(V value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}
constexpr int NEAR_LANES = 1;
DEVICE u32 wave_uniform(u32 value) { return value; }
template <class V> DEVICE V* in_global_memory(V* pointer) { return pointer; }
using Lanes = u32;
DEVICE Lanes ballot(bool vote) { return __ballot_sync(~0u, vote); }
DEVICE void wave_sync() { __syncwarp(); }
DEVICE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
DEVICE u16 half_bits(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
DEVICE float product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double product(double a, double b) { return __dmul_rn(a, b); }
#define COPY_BYTES memcpy
using u128 = uint4;
template <class V> DEVICE V load_bits_once(const V* from) { return __ldcs(from); }
template <class V> DEVICE void store_bits_once(V* to, V bits) { __stcs(to, bits); }

#endif

// The nearest bfloat16, with ties to even.
DEVICE float nearest_bfloat16(float x) {
  u32 bits = __float_as_uint(x);
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(bits) : "f"(x));
#else
  bits = x != x ? 0x7fc00000 : (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
#endif
  return __uint_as_float(bits);
}

// shuffle_xor(value, lanes), for `lanes` below NEAR_LANES and a value that is the same throughout each
// aligned group of that many lanes, as it is in a step of a reduction.
template <class V> DEVICE V from_near_group(V value, int lanes) { return shuffle_xor(value, lanes); }

// Says that a value is the same in every lane, so that it can stay in scalar registers.
DEVICE u64 wave_uniform(u64 value) { return (u64)wave_uniform((u32)(value >> 32)) << 32 | wave_uniform((u32)value); }
DEVICE i64 wave_uniform(i64 value) { return wave_uniform((u64)value); }

template <int BYTES> struct BitsOf;
template <> struct BitsOf<2> { using type = u16; };
template <> struct BitsOf<4> { using type = u32; };
template <> struct BitsOf<8> { using type = u64; };
template <> struct BitsOf<16> { using type = u128; };

template <class To, class From> DEVICE To with_bits_of(const From& from) {
  To to;
  COPY_BYTES(&to, &from, sizeof to);
  return to;
}

// For what will not be used again soon: the caches let go of it first. It must be aligned to its size.
template <class V> DEVICE V load_once(const V* from) {
  return with_bits_of<V>(load_bits_once((const typename BitsOf<sizeof(V)>::type*)from));
}
template <class V> DEVICE void store_once(V* to, const V& value) {
  using Bits = typename BitsOf<sizeof(V)>::type;
  store_bits_once((Bits*)to, with_bits_of<Bits>(value));
}
