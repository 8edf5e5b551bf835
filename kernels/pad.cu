// Copies arrays into longer buffers, and fills the spare rows. One launch serves up to JOBS arrays.
//
// Each array has a range of blocks, and a thread takes a unit of 1 to 16 bytes at a time. Deterministic.
//
// Parameters: JOBS.
#include "threads.cuh"

// primitives/pad.py says what each puts in the spare rows.
enum Rule : i64 { ZEROS, IDS, OFFSETS, LENGTHS };

struct Job {
  const void* values;
  void* out;
  i64 rows, capacity;
  i64 width, unit;  // a row has `width` units of `unit` bytes
  Rule rule;
  i64 first, span;
  i64 first_block, blocks;
};

struct PadArgs {
  Job jobs[JOBS];  // those that are not used have no blocks
};

struct alignas(16) Bytes16 { u64 low, high; };

DEVICE i64 spare_id(const Job& job, i64 j) {
  const i64 spare = job.capacity - job.rows, id = j * job.span / spare;
  if (job.rule == IDS) return job.first + id;
  if (job.rule == OFFSETS) return job.first + ((j + 1) * job.span + spare - 1) / spare;
  return (j + 1) * job.span / spare - id;
}

template <class Unit> DEVICE Unit spare_unit(const Job& job, i64 at) {
  if constexpr (sizeof(Unit) == 4 || sizeof(Unit) == 8) {
    if (job.rule >= IDS) return (Unit)spare_id(job, at);
  }
  return Unit{};
}

template <class Unit> DEVICE void pad_array(const Job& job) {
  const Unit* values = in_global_memory((const Unit*)job.values);
  Unit* out = in_global_memory((Unit*)job.out);
  const i64 real = job.rows * job.width, all = job.capacity * job.width;
  for (i64 at = thread_id() - job.first_block * BLOCK; at < all; at += job.blocks * BLOCK) {
    if (at < real) out[at] = values[at];
    else out[at] = spare_unit<Unit>(job, at - real);
  }
}

KERNEL pad(PadArgs args) {
  // Indexing the arguments by a variable would copy them to scratch memory.
  Job job = args.jobs[0];
  UNROLL for (int i = 1; i < JOBS; ++i) {
    if (args.jobs[i].blocks && blockIdx.x >= args.jobs[i].first_block) job = args.jobs[i];
  }
  if (job.unit == 16) pad_array<Bytes16>(job);
  else if (job.unit == 8) pad_array<u64>(job);
  else if (job.unit == 4) pad_array<u32>(job);
  else if (job.unit == 2) pad_array<u16>(job);
  else pad_array<u8>(job);
}
