// Samples several hops of every relation and numbers the nodes found, with all sizes kept on the
// device. The host waits once, to allocate what `emit` writes.
//
// A job is one relation in one hop. Its row r owns the `stride` positions from r * stride, one a
// pick, some left unused; so picking needs no scan before it, and positions have the order of the
// final edges. Jobs are split into tiles, a block a tile, and a launch serves all jobs of a hop. A hop
// is pick, count, number. The picks are those of sample_rows.cu and sample_weighted.cu, and the
// numbering that of relabel.cu.
//
// A stride may rest on a bound of the degrees that a write to the graph has made untrue. `pick` reports a
// row that does not fit, as it does bad input, and the host then samples hop by hop.
//
// Relations may share one CSC, which numbers the nodes of all types together and has a type for each entry. A job
// then finds its part of a row by bisection.
//
// In a disjoint sample a node is a pair: the seed that it was found from, its owner, and its id. A relation
// with times offers a row only the window of time_windows.cu, up to the time of the row's owner.
//
// Where most positions would stay unused, as with many sparse relations, STORES_PICKS is 0: a position
// takes no memory, and each kernel draws its pick again. Picks by weight are always stored.
//
// Parameters: index_t, table_key_t, weight_t, STORES_PICKS, OUTPUTS (a multiple of 3).
// primitives/sample_hops/plan.py fills the structs below.
#include "id_table.cuh"
#include "search.cuh"
#include "time_window.cuh"
#include "weighted_pick.cuh"

constexpr u32 UNUSED = ~0u;
constexpr i64 NO_ENTRY = -1, BAD_ENTRY = -2;
constexpr u32 IS_FIRST = 1u << 31;  // marks a slot

struct Job {
  const index_t *indptr, *edge_ids;
  Integers indices, entry_types;  // the second only in a shared CSC
  i64 row_offset, column_offset;  // where that one's ids of the two node types start
  i64 starts_row, next_relation;  // among the relations into the rows' type; -1 after the last
  const weight_t* weights;
  const i64* times;
  const index_t* timed_columns;  // `indices`, if the times are those of the nodes
  i64 relation, hop, row_type, col_type;
  i64 fanout, stride;
  i64 most_in_window;
  i64 first_position, first_tile, tile_size;
  i64 first_tile_of_type;  // jobs of a hop that find the same node type lie together

  DEVICE i64 row_start(i64 row) const { return in_global_memory(indptr)[row_offset + row]; }
  DEVICE i64 column(i64 entry) const { return indices[entry] - column_offset; }
  DEVICE bool has(i64 entry) const { return !entry_types.first || entry_types[entry] == relation; }
  DEVICE i64 edge_id(i64 entry) const { return edge_ids ? in_global_memory(edge_ids)[entry] : entry; }
};

struct NodeType {
  i64 first_key, first_node, limit;

  DEVICE u64 key(i64 owner, i64 id) const { return first_key + owner * limit + id; }
};

struct Plan {
  i64 hops, types, relations, replace;
  i64 expand_once;  // a hop starts from the nodes that the last one found, not from all so far
  i64 disjoint, slots, hashed;
  i64 table_at, nodes_at, owners_at, entries_at, slots_at, tile_counts_at, tiles;  // offsets into the workspace, in u64

  DEVICE const NodeType* node_types() const { return (const NodeType*)(this + 1); }
  DEVICE const Job* jobs() const { return (const Job*)(node_types() + types); }  // [relation][hop]
  DEVICE const Job& job_of(i64 tile) const { return jobs()[((const i64*)(jobs() + hops * relations))[tile]]; }
};

struct Workspace {
  const Plan& plan;
  u64* memory;

  // The host reads these three.
  DEVICE u64& bad_input() const { return memory[0]; }
  DEVICE u64* node_counts(i64 hop) const { return memory + 1 + hop * plan.types; }
  DEVICE u64* edge_counts() const { return node_counts(plan.hops + 1); }  // as the jobs lie

  DEVICE IdTable table() const { return id_table((u32*)(memory + plan.table_at), plan.slots, plan.hashed); }
  DEVICE index_t* nodes(i64 type) const {
    return (index_t*)(memory + plan.nodes_at) + plan.node_types()[type].first_node;
  }
  DEVICE index_t* owners(i64 type) const {
    return (index_t*)(memory + plan.owners_at) + plan.node_types()[type].first_node;
  }
  DEVICE index_t* entries(const Job& job) const { return (index_t*)(memory + plan.entries_at) + job.first_position; }
  DEVICE u32* slots(const Job& job) const { return (u32*)(memory + plan.slots_at) + job.first_position; }
  DEVICE u32* edges_by_tile() const { return (u32*)(memory + plan.tile_counts_at); }
  DEVICE u32* firsts_by_tile() const { return edges_by_tile() + plan.tiles; }

  DEVICE i64 first_row(const Job& job) const {
    return plan.expand_once && job.hop > 0 ? node_counts(job.hop - 1)[job.row_type] : 0;
  }
  DEVICE i64 num_rows(const Job& job) const { return node_counts(job.hop)[job.row_type] - first_row(job); }
};

// The positions of a tile that the rows found so far reach.
struct Tile {
  const Job& job;
  i64 number;
  u32 begin, end;
};

DEVICE Tile tile_of(const Workspace& work, i64 number) {
  const Job& job = work.plan.job_of(number);
  const i64 begin = (number - job.first_tile) * job.tile_size;
  return {job, number, (u32)begin, (u32)lesser(begin + job.tile_size, work.num_rows(job) * job.stride)};
}

// The key of one call of the hop-by-hop path, for one of its relations.
DEVICE u64 key_of(const Job& job, u64 seed, u64 first_call) {
  return derive(derive(seed, first_call + job.hop), job.relation);
}

struct HopArgs {
  const Plan* plan;
  u64* memory;  // of the Workspace
  i64 first_tile;
  u64 seed, first_call;
  const i64* excluded;  // ascending values of edge id * relations + relation
  i64 num_excluded;
  const i64* seed_times;  // by owner
};

// The rows of one job.
struct JobRows {
  const index_t *ids, *owners;  // without owners unless the sample is disjoint
  const i64* seed_times;

  DEVICE i64 owner(i64 r) const { return owners ? in_global_memory(owners)[r] : 0; }

  // The entries that row r may pick from.
  DEVICE Window window(const Job& job, i64 r) const {
    const i64 row = ids[r];
    if (row < 0) return {0, 0};
    const Window whole{job.row_start(row), job.row_start(row + 1) - job.row_start(row)};
    if (job.entry_types.first) {
      const Integers types = job.entry_types.from(whole.begin);
      const i64 begin = job.starts_row ? 0 : count_below(types, whole.size, job.relation);
      const i64 end = job.next_relation < 0 ? whole.size : count_below(types, whole.size, job.next_relation);
      return {whole.begin + begin, end - begin};
    }
    if (!job.times) return whole;
    const i64 limit = in_global_memory(seed_times)[owner(r)];
    return EntryTimes{{job.times, sizeof(i64)}, job.timed_columns}.until(whole, limit, true, job.most_in_window);
  }
};

DEVICE JobRows rows_of(const HopArgs& args, const Workspace& work, const Job& job) {
  const i64 first = work.first_row(job);
  return {work.nodes(job.row_type) + first, work.plan.disjoint ? work.owners(job.row_type) + first : nullptr,
          args.seed_times};
}

KERNEL clear(HopArgs args) {
  const i64 table_at = args.plan->table_at;
  FOR_EACH(i, args.plan->nodes_at) args.memory[i] = i < table_at ? 0 : ~0ull;
}

struct SeedArgs {
  const Plan* plan;
  u64* memory;
  const index_t* seeds;
  i64 type, count, first_owner;
};

// A seed out of range is reported, and stored as -1 so that it has no edges.
KERNEL insert_seeds(SeedArgs args) {
  const Workspace work{*args.plan, args.memory};
  const NodeType nodes = args.plan->node_types()[args.type];
  FOR_EACH(i, args.count) {
    const i64 id = args.seeds[i], owner = args.plan->disjoint ? args.first_owner + i : 0;
    const bool valid = (u64)id < (u64)nodes.limit;
    work.nodes(args.type)[i] = valid ? (index_t)id : -1;
    if (args.plan->disjoint) work.owners(args.type)[i] = (index_t)owner;
    if (valid) work.table().seed(nodes.key(owner, id), (u32)i, (u32)args.count);
    else atomicMax(&work.bad_input(), 1ull);
  }
  FOR_EACH(hop, args.plan->hops + 1) work.node_counts(hop)[args.type] = args.count;
}

// Runs before `pick` if any relation has weights, and leaves each position's pick in its slot.
// A wave takes each row that starts in the tile.
KERNEL pick_by_weight(HopArgs args) {
  const Workspace work{*args.plan, args.memory};
  const Tile tile = tile_of(work, args.first_tile + blockIdx.x);
  const Job& job = tile.job;
  if (!job.weights || tile.begin >= tile.end) return;
  const JobRows rows = rows_of(args, work, job);
  const u64 key = key_of(job, args.seed, args.first_call);
  const i64 stride = job.stride;
  for (i64 r = (tile.begin + stride - 1) / stride + wave_id(); r * stride < tile.end; r += WAVES) {
    u32* picks = work.slots(job) + r * stride;
    const Window window = rows.window(job, r);
    const WeightedRow entries{job.weights, job.edge_ids, window.begin, window.size};
    const i64 count = pick_weighted(entries, derive(key, r), stride, args.plan->replace, picks);
    if (count < 0) atomicMax(&work.bad_input(), 1ull);
    wave_sync();  // a bad row may have written picks
    for (i64 draw = greater(count, 0ll) + lane_id(); draw < stride; draw += WAVE) picks[draw] = UNUSED;
  }
}

// The picks of one job, by position.
struct JobPicks {
  Job job;
  IdTable table;
  JobRows rows;
  NodeType columns;
  index_t* entries;
  u32* slots;
  u64 key;
  bool replace;
  const i64* excluded;
  i64 num_excluded, relations;

  // The entry of the CSC that a position picks. A bad one has been written since the graph was checked.
  DEVICE i64 draw(u32 position) const {
    const u32 r = position / (u32)job.stride, number = position - r * (u32)job.stride;
    const Window window = rows.window(job, r);
    const i64 begin = window.begin, degree = window.size;
    if (job.weights ? slots[position] == UNUSED : replace ? degree == 0 : number >= degree) return NO_ENTRY;
    const i64 entry =
        begin + (job.weights ? slots[position] : pick_uniform(derive(key, r), number, degree, job.fanout, replace));
    if ((u64)job.column(entry) >= (u64)columns.limit || !job.has(entry)) return BAD_ENTRY;
    if (!num_excluded) return entry;
    const i64 edge = job.edge_id(entry) * relations + job.relation;
    const i64 at = count_below(excluded, num_excluded, edge);
    return at < num_excluded && excluded[at] == edge ? NO_ENTRY : entry;
  }

  DEVICE bool outgrows_stride(u32 position) const {
    return position % (u32)job.stride == 0 && rows.window(job, position / (u32)job.stride).size > job.stride;
  }

  DEVICE i64 entry(u32 position) const { return STORES_PICKS ? entries[position] : draw(position); }

  DEVICE i64 owner(u32 position) const { return rows.owner(position / (u32)job.stride); }
  DEVICE u64 node_key(u32 position, i64 entry) const { return columns.key(owner(position), job.column(entry)); }

  // The table's slot of the node that a position picked, or UNUSED. A stored one may be marked IS_FIRST.
  DEVICE u32 slot(u32 position) const {
    if (STORES_PICKS) return slots[position];
    const i64 picked = draw(position);
    return picked < 0 ? UNUSED : table.insert(node_key(position, picked));
  }

  DEVICE bool is_first(u32 slot, u32 position) const {
    return slot != UNUSED && table.owns(slot, (u32)job.first_position + position);
  }
};

DEVICE JobPicks picks_of(const HopArgs& args, const Workspace& work, const Job& job) {
  return {job, work.table(), rows_of(args, work, job), work.plan.node_types()[job.col_type],
          work.entries(job), work.slots(job), key_of(job, args.seed, args.first_call),
          work.plan.replace && job.fanout >= 0, args.excluded, args.num_excluded, work.plan.relations};
}

KERNEL pick(HopArgs args) {
  const Workspace work{*args.plan, args.memory};
  const Tile tile = tile_of(work, args.first_tile + blockIdx.x);
  const JobPicks picks = picks_of(args, work, tile.job);
  const bool is_bounded = (u64)tile.job.fanout > (u64)tile.job.stride;  // by the degrees; a fanout of -1 always is
  for (u32 position = tile.begin + threadIdx.x; position < tile.end; position += BLOCK) {
    const i64 entry = picks.draw(position);
    if (entry == BAD_ENTRY || (is_bounded && picks.outgrows_stride(position))) atomicMax(&work.bad_input(), 1ull);
    u32 slot = UNUSED;
    if (entry >= 0) {
      if (STORES_PICKS) picks.entries[position] = (index_t)entry;
      slot = picks.table.claim(picks.node_key(position, entry), (u32)picks.job.first_position + position);
    }
    if (STORES_PICKS) picks.slots[position] = slot;
  }
}

KERNEL count(HopArgs args) {
  const Workspace work{*args.plan, args.memory};
  const Tile tile = tile_of(work, args.first_tile + blockIdx.x);
  const Job& job = tile.job;
  const JobPicks picks = picks_of(args, work, job);
  u64 counts = 0;  // edges in the low half, first appearances in the high
  _Pragma("unroll 4")
  for (u32 position = tile.begin + threadIdx.x; position < tile.end; position += BLOCK) {
    const u32 slot = picks.slot(position);
    const bool first = picks.is_first(slot, position);
    if (STORES_PICKS && first) picks.slots[position] = slot | IS_FIRST;
    counts += (slot != UNUSED) + ((u64)first << 32);
  }
  counts = block_prefix(counts).total;
  if (threadIdx.x != 0) return;
  work.edges_by_tile()[tile.number] = (u32)counts;
  work.firsts_by_tile()[tile.number] = counts >> 32;
  if (!counts) return;
  atomicAdd(work.edge_counts() + (&job - args.plan->jobs()), (u64)(u32)counts);
  for (i64 hop = job.hop + 1; hop <= args.plan->hops; ++hop) {
    atomicAdd(work.node_counts(hop) + job.col_type, counts >> 32);
  }
}

KERNEL number(HopArgs args) {
  const Workspace work{*args.plan, args.memory};
  const Tile tile = tile_of(work, args.first_tile + blockIdx.x);
  if (!work.firsts_by_tile()[tile.number]) return;
  const Job& job = tile.job;
  const JobPicks picks = picks_of(args, work, job);
  const IdTable table = picks.table;
  index_t *nodes = work.nodes(job.col_type), *owners = work.owners(job.col_type);
  u32 next = (u32)work.node_counts(job.hop)[job.col_type] +
             block_sum(work.firsts_by_tile(), job.first_tile_of_type, tile.number);
  for (u32 base = tile.begin; base < tile.end; base += BLOCK) {
    const u32 position = base + threadIdx.x, marked = position < tile.end ? picks.slot(position) : UNUSED;
    const bool first = STORES_PICKS ? marked != UNUSED && marked & IS_FIRST : picks.is_first(marked, position);
    const Prefix<u32> rank = block_rank(first);
    if (first) {
      const u32 slot = marked & ~IS_FIRST, label = next + rank.before;
      table.labels[slot] = label;
      const i64 owner = picks.owner(position);
      nodes[label] = (index_t)((table.keys ? table.keys[slot] : slot) - picks.columns.key(owner, 0));
      if (picks.rows.owners) owners[label] = (index_t)owner;
    }
    next += rank.total;
  }
}

struct EmitArgs {
  HopArgs sample;
  i64 first_output, num_outputs;
  index_t* outputs[OUTPUTS];
};

// A launch writes the outputs whose addresses it is given. They are three for each job: its columns, its
// edge ids, and its indptr or, if nodes are expanded once, the row of each edge. Then come the nodes,
// [hop][type], from the last hop backwards; or, if the sample is disjoint, the last hop's and their owners.
KERNEL emit(EmitArgs args) {
  const Workspace work{*args.sample.plan, args.sample.memory};
  const Plan& plan = work.plan;
  const i64 first_of_nodes = 3 * plan.hops * plan.relations - args.first_output;
  for (i64 output = greater(first_of_nodes, 0ll); output < args.num_outputs; ++output) {
    const u32 type = (u32)(output - first_of_nodes) % (u32)plan.types;
    const u32 group = (u32)(output - first_of_nodes) / (u32)plan.types;
    const i64 count = work.node_counts(plan.disjoint ? plan.hops : plan.hops - group)[type];
    const index_t* values = plan.disjoint && group ? work.owners(type) : work.nodes(type);
    FOR_EACH(i, count) args.outputs[output][i] = values[i];
  }

  const Tile tile = tile_of(work, blockIdx.x);
  const JobPicks picks = picks_of(args.sample, work, tile.job);
  const Job& job = picks.job;
  const i64 job_number = &tile.job - plan.jobs(), output = 3 * job_number - args.first_output;
  if (output < 0 || output >= args.num_outputs || (tile.begin >= tile.end && tile.number != job.first_tile)) return;
  index_t *cols = args.outputs[output], *edge_ids = args.outputs[output + 1], *rows = args.outputs[output + 2];
  const i64 num_rows = work.num_rows(job), first_row = work.first_row(job);
  const bool expand_once = plan.expand_once;
  if (!expand_once && tile.number == job.first_tile) {
    // With a stride of zero no position stands for any row.
    for (i64 r = (job.stride ? num_rows : 0) + threadIdx.x; r <= num_rows; r += BLOCK) {
      rows[r] = (index_t)work.edge_counts()[job_number];
    }
  }

  const u32 seeds = (u32)work.node_counts(0)[job.col_type];
  u32 next = block_sum(work.edges_by_tile(), job.first_tile, tile.number);
  for (u32 base = tile.begin; base < tile.end; base += BLOCK) {
    const u32 position = base + threadIdx.x, slot = position < tile.end ? picks.slot(position) : UNUSED;
    index_t col = 0, edge = 0;
    if (slot != UNUSED) {
      col = (index_t)number_of(picks.table.labels[slot & ~IS_FIRST], seeds);
      edge = (index_t)job.edge_id(picks.entry(position));
    }
    const Prefix<u32> rank = block_rank(slot != UNUSED);
    const u32 at = next + rank.before, r = position / (u32)job.stride;
    if (slot != UNUSED) {
      cols[at] = col;
      edge_ids[at] = edge;
      if (expand_once) rows[at] = (index_t)(first_row + r);
    }
    if (!expand_once && position < tile.end && position == r * (u32)job.stride) rows[r] = (index_t)at;
    next += rank.total;
  }
}
