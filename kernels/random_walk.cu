// Random walks along a sequence of relations: a thread a walk. The walks depend on the key alone.
//
// Parameters: index_t.
#include "random.cuh"
#include "threads.cuh"

// One step of every walk.
struct Step {
  const index_t *indptr, *indices, *edge_ids;
  const i64* cumulative_weights;  // null, or the running sum of the weights as integers, with a zero in front
  double stop;  // the chance of ending here instead
};

DEVICE Step load_step(const Step& step) {
  return {in_global_memory(step.indptr), in_global_memory(step.indices), in_global_memory(step.edge_ids),
          in_global_memory(step.cumulative_weights), step.stop};
}

DEVICE i64 pick_entry(const Step& step, i64 begin, i64 end, u64 bits) {
  if (!step.cumulative_weights) return begin < end ? begin + below(bits, end - begin) : -1;
  const i64 floor = step.cumulative_weights[begin], total = step.cumulative_weights[end] - floor;
  if (total == 0) return -1;
  const i64 aim = floor + below(bits, total);
  while (end - begin > 1) {
    const i64 middle = (begin + end) >> 1;
    if (step.cumulative_weights[middle] <= aim) begin = middle;
    else end = middle;
  }
  return begin;
}

struct WalkArgs {
  const Step* steps;
  const index_t* starts;
  i64 length, walks;
  u64 key;
  index_t *nodes, *edges;
};

// A walk that has ended is filled with -1.
KERNEL random_walk(WalkArgs args) {
  FOR_EACH(walk, args.walks) {
    const u64 walk_key = derive(args.key, walk);
    i64 node = args.nodes[walk * (args.length + 1)] = args.starts[walk];
    for (i64 i = 0; i < args.length; ++i) {
      const Step step = load_step(args.steps[i]);
      i64 entry = -1;
      if (node >= 0 && !(step.stop > 0 && unit(derive(walk_key, 2 * i + 1)) < step.stop)) {
        entry = pick_entry(step, step.indptr[node], step.indptr[node + 1], derive(walk_key, 2 * i));
      }
      node = entry < 0 ? -1 : step.indices[entry];
      args.nodes[walk * (args.length + 1) + i + 1] = (index_t)node;
      args.edges[walk * args.length + i] = entry < 0 || !step.edge_ids ? (index_t)entry : step.edge_ids[entry];
    }
  }
}
