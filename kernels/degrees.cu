// What layers ask of a CSR's degrees at every step, each in one launch where torch takes several.
//
// A thread takes a value at a time. Deterministic.
//
// Parameters: index_t, scalar_t.
constexpr int VEC = 1, ALIGN = 1;
#include "numeric.cuh"
#include "threads.cuh"

struct DegreesArgs {
  const index_t* indptr;
  i64 num_rows;
  index_t* out;
};

KERNEL degrees(DegreesArgs args) {
  FOR_EACH(row, args.num_rows) args.out[row] = args.indptr[row + 1] - args.indptr[row];
}

struct DivideArgs {
  const index_t* indptr;
  i64 num_rows, width;
  const scalar_t* values;
  scalar_t* out;
};

// Turns the gradient of a mean into that of a sum. An empty row counts as one entry.
KERNEL divide_by_degrees(DivideArgs args) {
  _Pragma("unroll 4")
  FOR_EACH(at, args.num_rows * args.width) {
    const i64 row = quotient(at, args.width);
    narrow(widen(args.values[at]) / (acc_t)greater(args.indptr[row + 1] - args.indptr[row], (index_t)1), args.out[at]);
  }
}
