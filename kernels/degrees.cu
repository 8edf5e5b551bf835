// What layers ask of a CSR's row lengths at every step, each in one launch where torch takes several.
//
// A thread takes a value at a time. Deterministic.
//
// Parameters: Id, Real.
constexpr int VEC = 1, ALIGN = 1;
#include "numeric.cuh"
#include "threads.cuh"

KERNEL row_lengths(const Id* indptr, i64 rows, Id* lengths) {
  FOR_EACH(row, rows) lengths[row] = indptr[row + 1] - indptr[row];
}

// Turns the gradient of a mean into that of a sum. An empty row counts as one entry.
KERNEL divide_by_lengths(const Id* indptr, i64 rows, const Real* values, i64 width, Real* out) {
  _Pragma("unroll 4")
  FOR_EACH(at, rows * width) {
    const i64 row = quotient(at, width);
    narrow(widen(values[at]) / (Wide)greater(indptr[row + 1] - indptr[row], (Id)1), out[at]);
  }
}
