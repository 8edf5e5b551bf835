// Gathers rows of a table, in pinned host memory or on the device.
//
// The bus moves aligned lines of 128 bytes, and its cost is in the number of requests. So a row's
// threads start at the line that the row starts in, and neighbouring threads ask for each line
// once. Deterministic.
//
// Parameters: index_t, UNIT (the bytes that a thread moves).
#include "threads.cuh"

constexpr int LINE = 128 / UNIT;

template <int BYTES> struct alignas(BYTES) Unit { u32 words[BYTES / 4]; };
template <> struct Unit<2> { u16 bits; };
template <> struct Unit<1> { u8 bits; };

struct GatherArgs {
  const Unit<UNIT>* table;
  i64 table_rows;
  i64 width;          // in units
  i64 threads_a_row;  // a multiple of LINE
  const index_t* rows;
  const i64* out_rows;  // where each row goes; null for in order
  i64 count;
  Unit<UNIT>* out;
};

KERNEL gather_rows(GatherArgs args) {
  FOR_EACH(thread, args.count * args.threads_a_row) {
    const i64 i = thread / args.threads_a_row;
    if ((u64)args.rows[i] >= (u64)args.table_rows) continue;  // a check may have been remembered, and outdated
    const Unit<UNIT>* row = args.table + args.rows[i] * args.width;
    const i64 column = thread - i * args.threads_a_row - (i64)((u64)row / UNIT % LINE);
    if (column < 0 || column >= args.width) continue;
    args.out[(args.out_rows ? args.out_rows[i] : i) * args.width + column] = row[column];
  }
}
