// Where the chunks of a split row leave their states, and which of them a lane group merges.
//
// A row's chunks are merged in runs of 2^run_bits. Where a row has several runs, each leaves its states in
// its first chunk, and a second launch merges those, which lie 2^step_bits apart. A lane group looks at
// one chunk in every 2^step_bits, and has work if that is the first such chunk of a run.
#pragma once
#include "lane_groups.cuh"

constexpr u32 NO_ROW = ~0u;

// Each chunk's states, and then each chunk's row or NO_ROW.
template <class State> struct Partials {
  State* states;
  i64 num_chunks, columns;

  DEVICE State* at(i64 chunk, int column) const { return states + chunk * columns + column; }
  DEVICE u32* row_of_chunk() const { return (u32*)at(num_chunks, 0); }

  // For a lane that holds its group's state, where the span is split.
  DEVICE void store(const Member& me, const Span& span, const State& state) const {
    if (me.item >= num_chunks) return;
    if (span.length) *at(me.item, me.column) = state;
    if (me.column == 0) row_of_chunk()[me.item] = span.length ? span.row : NO_ROW;
  }
};

// One launch of a merge.
struct MergeLayout {
  i64 items, lane_bits, slice_bits, step_bits, run_bits;

  DEVICE LaneGroups groups(i64 columns) const { return {items, (int)columns, (int)lane_bits, (int)slice_bits}; }
};

struct MergeRun {
  Span span;      // the whole row
  i64 leader;     // the first chunk
  int count;      // of chunks to merge; 0 if this group has no work
  bool is_whole;  // the run is all that is left of the row
};

DEVICE MergeRun run_of(const Member& me, const Rows& rows, const u32* row_of_chunk, const MergeLayout& merge) {
  const i64 step_bits = merge.step_bits, step = 1ll << step_bits, run = 1ll << merge.run_bits, chunk = me.item << step_bits;
  const u32 row = me.idle ? NO_ROW : row_of_chunk[chunk];
  const Span span = row == NO_ROW ? Span{} : rows.whole(row);
  const i64 first = rows.chunks_before(span.begin), end = rows.chunks_before((i64)span.begin + span.length);
  const bool is_done = step > 1 && end - first <= step;
  const i64 into_run = (chunk - first) & (run - 1), leader = chunk - into_run;
  const bool leads = row != NO_ROW && !is_done && into_run < step;
  return {span, leader, leads ? (int)((lesser(end - leader, run) + step - 1) >> step_bits) : 0, end - first <= run};
}
