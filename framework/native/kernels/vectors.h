// The vector types of the instruction set being compiled.
//
// This header and those built on it keep everything in an unnamed namespace: the linker must never pick one
// instruction set's copy of a function for another's caller.
#pragma once

#include <cstring>
#include <initializer_list>

#include "kernels/kernels.h"

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))  // for a lambda
#define UNROLL _Pragma("GCC unroll 64")

namespace framework::kernels {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 8, kRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using ByteQuads = uint8_t __attribute__((vector_size(4 * kLanes)));
using SignedQuads = int8_t __attribute__((vector_size(4 * kLanes)));
using HalfPairs = uint16_t __attribute__((vector_size(4 * kLanes)));
using SignedPairs = int16_t __attribute__((vector_size(4 * kLanes)));
using FourWords = uint32_t __attribute__((vector_size(16)));

template <class T>
INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

INLINE Ints lane_numbers() {
  Ints numbers;
  UNROLL for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

}  // namespace
}  // namespace framework::kernels
