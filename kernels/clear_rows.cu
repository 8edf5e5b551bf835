// Sets the rows from `count` on to zero bytes, in up to TENSORS arrays. Only the device knows `count`.
//
// The whole grid goes through each array's spare bytes in turn, and a thread takes 16 at a time. Deterministic.
//
// Parameters: TENSORS.
#include "threads.cuh"

struct Rows {
  u8* bytes;
  i64 row_bytes;
};

struct ClearRowsArgs {
  const i64* count;
  i64 capacity;
  Rows tensors[TENSORS];  // those that are not used have no bytes
};

DEVICE void clear_bytes(u8* bytes, i64 size) {
  constexpr i64 WIDE = sizeof(u128);
  // A row may start anywhere, so a few single bytes lie before and after the aligned part.
  const i64 head = lesser(size, (i64)(-(u64)bytes % WIDE)), units = (size - head) / WIDE, tail = head + units * WIDE;
  FOR_EACH(unit, units) ((u128*)(bytes + head))[unit] = u128{};
  if (thread_id() < head) bytes[thread_id()] = 0;
  if (thread_id() < size - tail) bytes[tail + thread_id()] = 0;
}

KERNEL clear_rows(ClearRowsArgs args) {
  const i64 count = lesser(greater(*args.count, (i64)0), args.capacity);
  UNROLL for (int i = 0; i < TENSORS; ++i) {
    const Rows rows = args.tensors[i];
    if (rows.row_bytes) clear_bytes(rows.bytes + count * rows.row_bytes, (args.capacity - count) * rows.row_bytes);
  }
}
