// Finds the entries of given rows of a CSR that are early enough, by bisection: a thread a row. Deterministic.
//
// Parameters: index_t.
#include "threads.cuh"
#include "time_window.cuh"

struct WindowArgs {
  const index_t *indptr, *columns;
  Integers times;
  const index_t* rows;
  const i64* limits;  // one for each of `rows`
  i64 count, inclusive, most;
  index_t* bounds;  // where each window begins and ends
};

KERNEL time_windows(WindowArgs args) {
  const EntryTimes times{args.times, args.columns};
  FOR_EACH(i, args.count) {
    const i64 begin = args.indptr[args.rows[i]], end = args.indptr[args.rows[i] + 1];
    const Window window = times.until({begin, end - begin}, args.limits[i], args.inclusive, args.most);
    args.bounds[2 * i] = (index_t)window.begin;
    args.bounds[2 * i + 1] = (index_t)(window.begin + window.size);
  }
}
