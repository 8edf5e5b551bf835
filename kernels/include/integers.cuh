// An array of integers whose width is known only at the launch, so that a caller's array can be read where it lies.
#pragma once
#include "portable.cuh"

// Values of one or two bytes must not be negative.
struct Integers {
  const void* first;
  i64 bytes;

  DEVICE i64 operator[](i64 at) const {
    if (bytes == 8) return in_global_memory((const i64*)first)[at];
    if (bytes == 4) return in_global_memory((const i32*)first)[at];
    return bytes == 2 ? in_global_memory((const u16*)first)[at] : in_global_memory((const u8*)first)[at];
  }
  DEVICE Integers from(i64 at) const { return {(const u8*)first + at * bytes, bytes}; }
};
