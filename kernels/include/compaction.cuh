// Keeps some of a list of candidate edges, in order. One launch counts, the host allocates, and another writes.
//
// `Candidates` has `size()`, and `operator[]`, which gives a Candidate. A block takes a
// contiguous part of them. Their number may be known only on the device, so the grid is fixed. Deterministic.
#pragma once
#include "id_table.cuh"
#include "threads.cuh"

struct Candidate {
  bool is_kept;
  index_t src, dst, id;
};

// One buffer holds the tally, what each block kept, and a table of ids. It starts with all bits set.
struct Tally {
  u64 kept_less_one;
  u64 is_valid;
};

struct Compaction {
  Tally* tally;
  i64 parts;
  i64 slots, hashed;  // of the IdTable

  DEVICE u64* kept_by_part() const { return (u64*)(tally + 1); }
  DEVICE IdTable table() const { return id_table((u32*)(kept_by_part() + parts), slots, hashed); }
};

// The first `size` candidates that are kept. `ids` may be null.
struct Kept {
  index_t *src, *dst, *ids;
  i64 size;
};

DEVICE i64 part_length(i64 size) { return (size / thread_count() + 1) * BLOCK; }

template <class Candidates> DEVICE void count_kept(const Candidates& candidates, const Compaction& compaction) {
  const i64 size = candidates.size(), part = part_length(size);
  const i64 begin = blockIdx.x * part, end = lesser(begin + part, size);
  if (begin >= end) return;
  u64 kept = 0;
  for (i64 i = begin + threadIdx.x; i < end; i += BLOCK) kept += candidates[i].is_kept;
  kept = block_prefix(kept).total;
  if (threadIdx.x == 0) atomicAdd(&compaction.tally->kept_less_one, compaction.kept_by_part()[blockIdx.x] = kept);
}

// Calls `take(i, candidate, at)` for the first `limit` that are kept, where `at` is the rank among them.
template <class Candidates, class Take>
DEVICE void for_each_kept(const Candidates& candidates, const Compaction& compaction, i64 limit, Take take) {
  const i64 size = candidates.size(), part = part_length(size);
  const i64 begin = blockIdx.x * part, end = lesser(begin + part, size);
  if (begin >= end) return;
  i64 next = block_sum(compaction.kept_by_part(), 0, blockIdx.x);
  for (i64 base = begin; base < end && next < limit; base += BLOCK) {
    const i64 i = base + threadIdx.x;
    const Candidate candidate = i < end ? candidates[i] : Candidate{};
    const Prefix<u32> rank = block_rank(candidate.is_kept);
    if (candidate.is_kept && next + rank.before < limit) take(i, candidate, next + rank.before);
    next += rank.total;
  }
}

template <class Candidates>
DEVICE void write_kept(const Candidates& candidates, const Compaction& compaction, const Kept& out) {
  for_each_kept(candidates, compaction, out.size, [&](i64, const Candidate& edge, i64 at) {
    out.src[at] = edge.src;
    out.dst[at] = edge.dst;
    if (out.ids) out.ids[at] = edge.id;
  });
}
