// HIP's built-ins for g++, so that the kernels' own HIP branch runs on the host. See simt.cpp.
#pragma once

#define __HIP__ 1
#if SIMT_WAVE == 64
#define __GFX9__ 1
#endif
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static

struct Index { unsigned x; };
extern Index threadIdx, blockIdx, gridDim;

namespace simt {
using Word = unsigned long long;
enum Meeting { SHUFFLE, BALLOT, WAVE_SYNC, BLOCK_SYNC };

// Waits for the rest of the wave (or block), and returns what each of its lanes brought.
const Word* meet(Meeting kind, Word brought);
const char* launch(int wave, unsigned blocks, unsigned threads, void (*body)(void*), void* context);
void fail(const char* reason);

template <class V> V read_lane(V value, int lane) {
  Word word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  const Word* words = meet(SHUFFLE, word);
  if (lane < 0 || lane >= SIMT_WAVE) fail("a shuffle reads a lane outside the wave");
  else __builtin_memcpy(&value, words + lane, sizeof value);
  return value;
}

// A driver checks nothing of what a launcher packs, so check at least its size.
template <class Args>
const char* run(void (*kernel)(Args), unsigned blocks, unsigned threads, const void* packed, unsigned size) {
  if (size != sizeof(Args)) return "the arguments have the wrong size";
  Args args;
  __builtin_memcpy(&args, packed, size);
  auto body = [&] { kernel(args); };
  return launch(SIMT_WAVE, blocks, threads, [](void* f) { (*(decltype(body)*)f)(); }, &body);
}
}  // namespace simt

template <class V> V __shfl(V value, int lane) { return simt::read_lane(value, lane); }
template <class V> V __shfl_xor(V value, int mask) {
  return simt::read_lane(value, (int)(threadIdx.x % SIMT_WAVE) ^ mask);
}
inline simt::Word __ballot(bool vote) {
  const simt::Word* votes = simt::meet(simt::BALLOT, vote);
  simt::Word lanes = 0;
  for (int lane = 0; lane < SIMT_WAVE; ++lane) lanes |= votes[lane] << lane;
  return lanes;
}
inline void __syncthreads() { simt::meet(simt::BLOCK_SYNC, 0); }
inline int __builtin_amdgcn_mov_dpp(int value, int pattern, int, int, bool) {
  const int lane = threadIdx.x % SIMT_WAVE;
  if (pattern < 0x100) return simt::read_lane(value, (lane & ~3) + (pattern >> 2 * (lane & 3) & 3));  // quad_perm
  const int row = pattern == 0x140 ? 16 : pattern == 0x141 ? 8 : 0;  // row_mirror, row_half_mirror
  if (!row) simt::fail("this DPP pattern is not simulated");
  return row ? simt::read_lane(value, lane / row * row + row - 1 - lane % row) : value;
}
inline int __builtin_amdgcn_readfirstlane(int value) { return simt::read_lane(value, 0); }
#define __builtin_amdgcn_wave_barrier() simt::meet(simt::WAVE_SYNC, 0)
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_nontemporal_load(from) (*(from))
#define __builtin_nontemporal_store(value, to) (*(to) = (value))

// Only the types that both vendors have atomics for.
#define ATOMIC(name, V, result)   \
  inline V name(V* at, V value) { \
    const V old = *at;            \
    *at = result;                 \
    return old;                   \
  }
#define ATOMICS(V)                                                              \
  ATOMIC(atomicAdd, V, old + value)                                             \
  ATOMIC(atomicMin, V, value < old ? value : old)                               \
  ATOMIC(atomicMax, V, value > old ? value : old)                               \
  inline V atomicCAS(V* at, V expected, V value) {                              \
    const V old = *at;                                                          \
    if (old == expected) *at = value;                                           \
    return old;                                                                 \
  }
ATOMICS(int)
ATOMICS(unsigned)
ATOMICS(unsigned long long)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(simt::Word x) { return __builtin_popcountll(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (simt::Word)a * b >> 32; }
inline simt::Word __umul64hi(simt::Word a, simt::Word b) { return (unsigned __int128)a * b >> 64; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

extern "C" {
float expf(float), logf(float), log1pf(float), fmaxf(float, float), fmaf(float, float, float);
double exp(double), log(double), fmax(double, double), fma(double, double, double), erfc(double), floor(double);
}
inline float floor(float x) { return __builtin_floorf(x); }
inline double normcdf(double x) { return erfc(-x * 0.7071067811865476) / 2; }
inline double normcdfinv(double p) {
  double x = 0;
  for (double step = 8; step > 1e-16; step /= 2) x += normcdf(x) < p ? step : -step;
  return x;
}
#define __expf expf
inline float __fdividef(float a, float b) { return a / b; }
#define MATH(name)                                                \
  extern "C" double name(double);                                 \
  inline float name(float x) { return __builtin_##name##f(x); }
MATH(erf) MATH(expm1) MATH(fabs) MATH(log) MATH(log1p) MATH(sqrt) MATH(tanh)
