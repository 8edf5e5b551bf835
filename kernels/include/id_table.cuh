// A table that numbers ids in order of first appearance, whatever order threads arrive in.
//
// A slot's label starts as EMPTY. Seeds are given the lowest labels. Every other appearance of an
// id claims the slot with FIRST_CLAIM + its position, and the lowest claim stays. Its owner later
// replaces it with the id's new number, which is below FIRST_CLAIM and so beats all later claims.
//
// Where there are few enough ids, an id is its own slot and `keys` is null. Otherwise slots are
// hashed, with more slots than ids so that every probe ends. All bits start set.
#pragma once
#include "portable.cuh"

constexpr u32 EMPTY = ~0u;
constexpr u32 FIRST_CLAIM = 1u << 31;

struct IdTable {
  u32* labels;
  table_key_t* keys;
  u32 size;

  DEVICE u32 home(u64 id) const { return __umulhi((u32)(id * 0x9e3779b97f4a7c15ull >> 32), size); }
  DEVICE u32 after(u32 slot) const { return slot + 1 == size ? 0 : slot + 1; }

  DEVICE u32 insert(u64 id) const {
    if (!keys) return (u32)id;
    for (u32 slot = home(id);; slot = after(slot)) {
      const table_key_t held = atomicCAS(keys + slot, ~(table_key_t)0, (table_key_t)id);
      if (held == ~(table_key_t)0 || held == (table_key_t)id) return slot;
    }
  }

  DEVICE u32 label_of(u64 id) const {
    if (!keys) return labels[id];
    for (u32 slot = home(id);; slot = after(slot)) {
      if (keys[slot] == (table_key_t)id) return labels[slot];
      if (keys[slot] == ~(table_key_t)0) return EMPTY;
    }
  }

  // Seeds are labelled backwards, so that of repeated ones the last stands for all, as in DGL.
  DEVICE void seed(u64 id, u32 position, u32 seeds) const {
    atomicMin(labels + insert(id), seeds - 1 - position);
  }

  DEVICE u32 claim(u64 id, u32 position) const {
    const u32 slot = insert(id);
    atomicMin(labels + slot, FIRST_CLAIM + position);
    return slot;
  }

  DEVICE bool owns(u32 slot, u32 position) const { return labels[slot] == FIRST_CLAIM + position; }
};

DEVICE u32 number_of(u32 label, u32 seeds) { return label < seeds ? seeds - 1 - label : label; }

// `words` is the labels and then, if the table is hashed, the keys. `size` is even.
DEVICE IdTable id_table(u32* words, i64 size, bool hashed) {
  return {words, hashed ? (table_key_t*)(words + size) : nullptr, (u32)size};
}
