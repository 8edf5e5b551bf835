// Copies arrays into longer buffers, and fills the spare rows. One launch serves up to JOBS arrays.
//
// Each array has a range of blocks, and a thread takes a unit of 1 to 16 bytes at a time. Deterministic.
//
// Parameters: JOBS.
#include "threads.cuh"

// primitives/pad.py says what each puts in the spare rows.
enum Rule : i64 { ZEROS, IDS, OFFSETS, LENGTHS };

// What is the same for all values that go into one buffer.
struct Buffer {
  void* out;
  i64 bytes;
  i64 widest_unit;  // it divides a row, and is a whole id
  Rule rule;
  i64 first_block, blocks;
};

struct Job {
  Buffer buffer;
  const void* values;
  i64 bytes;
  i64 first, span;
};

struct PadArgs {
  Job jobs[JOBS];  // those that are not used have no blocks
};

struct alignas(16) Bytes16 { u64 low, high; };

// Spare id j of `spare`.
DEVICE i64 spare_id(const Job& job, i64 j, i64 spare) {
  const i64 id = j * job.span / spare;
  if (job.buffer.rule == IDS) return job.first + id;
  if (job.buffer.rule == OFFSETS) return job.first + ((j + 1) * job.span + spare - 1) / spare;
  return (j + 1) * job.span / spare - id;
}

template <class Unit> DEVICE Unit spare_unit(const Job& job, i64 j, i64 spare) {
  if constexpr (sizeof(Unit) == 4 || sizeof(Unit) == 8) {
    if (job.buffer.rule >= IDS) return (Unit)spare_id(job, j, spare);
  }
  return Unit{};
}

template <class Unit> DEVICE void pad_array(const Job& job) {
  const Unit* values = in_global_memory((const Unit*)job.values);
  Unit* out = in_global_memory((Unit*)job.buffer.out);
  const i64 real = job.bytes / (i64)sizeof(Unit), all = job.buffer.bytes / (i64)sizeof(Unit);
  for (i64 at = thread_id() - job.buffer.first_block * BLOCK; at < all; at += job.buffer.blocks * BLOCK) {
    if (at < real) out[at] = values[at];
    else out[at] = spare_unit<Unit>(job, at - real, all - real);
  }
}

KERNEL pad(PadArgs args) {
  // Indexing the arguments by a variable would copy them to scratch memory.
  Job job = args.jobs[0];
  UNROLL for (int i = 1; i < JOBS; ++i) {
    if (args.jobs[i].buffer.blocks && blockIdx.x >= args.jobs[i].buffer.first_block) job = args.jobs[i];
  }
  // A unit must divide the address of the values too.
  const u64 bits = (u64)job.buffer.widest_unit | (u64)job.values, unit = bits & -bits;
  if (unit == 16) pad_array<Bytes16>(job);
  else if (unit == 8) pad_array<u64>(job);
  else if (unit == 4) pad_array<u32>(job);
  else if (unit == 2) pad_array<u16>(job);
  else pad_array<u8>(job);
}
