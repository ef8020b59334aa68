// A small floating-point matrix product held in registers. Float weights and attention both use it.
#pragma once

#include "kernels/simd.h"

namespace framework::kernels {
namespace {

// An element type of the right-hand matrix: `step` adds one row of it, times `factor`, to a sum.
struct Single {
  static constexpr int kBytes = 4;
  static INLINE Floats read(const std::byte* from) { return load<Floats>(from); }
  static INLINE Floats step(Floats row, auto factor, Floats sum) { return fma(row, factor, sum); }
};

struct Half : Single {
  static constexpr int kBytes = 2;
  static INLINE Floats read(const std::byte* from) { return to_floats(load<Halves>(from)); }
};

// out[r][column] (+)= sum over k of left[r][k] * right[k][column], for a few vectors of columns.
struct Tile {
  const float* left;
  int64_t left_stride;
  const std::byte* right;
  size_t right_stride;  // bytes from row to row
  size_t vector_gap;    // bytes from one vector of a row to the next
  int depth;
  float* out;
  int64_t out_stride;
  bool add;
  const std::byte* upcoming;  // a row of it is prefetched for each row of `right`
  size_t upcoming_stride;
  // The sums go on through this many slices of `depth`. In `left`, each is `slice_stride` after the last.
  int n_slices = 1;
  int64_t slice_stride = 0;
};

// A tile is at least a panel wide. On Arm a product takes its factor from any lane of a vector, so one load
// serves several steps, and each row keeps a register for it.
constexpr int kTileVectors = most(2, kPanelRows / kLanes);
constexpr int kTileSteps = kMultipliesByLane ? kLanes : 1;
constexpr int kTileRows = kMultipliesByLane ? kRegisters / (kTileVectors + 2) : kRegisters * 3 / 8;

template <class Element, int kVectors, int kRows>
INLINE void multiply_rows(const Tile& tile, int first) {
  const float* left = tile.left + first * tile.left_stride;
  float* out = tile.out + first * tile.out_stride;
  Floats sums[kRows][kVectors];
  UNROLL for (int r = 0; r < kRows; ++r) {
    UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = tile.add ? load<Floats>(out + r * tile.out_stride + v * kLanes) : Floats{};
    }
  }
  const std::byte *right = tile.right, *upcoming = tile.upcoming;
  _Pragma("GCC unroll 1") for (int s = 0; s < tile.n_slices; ++s, left += tile.slice_stride) {
    const auto step = [&](auto factor_of) INLINED {
      Floats row[kVectors];
      UNROLL for (int v = 0; v < kVectors; ++v) {
        if (v == 0 || tile.vector_gap >= 64) __builtin_prefetch(upcoming + v * tile.vector_gap);
        row[v] = Element::read(right + v * tile.vector_gap);
      }
      UNROLL for (int r = 0; r < kRows; ++r) {
        const auto factor = factor_of(left + r * tile.left_stride);
        UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Element::step(row[v], factor, sums[r][v]);
      }
      right += tile.right_stride, upcoming += tile.upcoming_stride;
    };
    int k = 0;
    _Pragma("GCC unroll 1") for (; kTileSteps > 1 && k + kTileSteps <= tile.depth; k += kTileSteps) {
      UNROLL for (int i = 0; i < kTileSteps; ++i)
          step([&](const float* row) INLINED { return factor_at(row + k, i); });
    }
    _Pragma("GCC unroll 1") for (; k < tile.depth; ++k)
        step([&](const float* row) INLINED { return Floats(splat_word(row + k)); });
  }
  UNROLL for (int r = 0; r < kRows; ++r) {
    UNROLL for (int v = 0; v < kVectors; ++v) store(out + r * tile.out_stride + v * kLanes, sums[r][v]);
  }
}

template <class Element, int kVectors>
INLINE void multiply_tile(const Tile& tile, int n_rows) {
  int r = 0;
  for (; r + kTileRows <= n_rows; r += kTileRows) multiply_rows<Element, kVectors, kTileRows>(tile, r);
  const auto finish = [&]<int kRows>() __attribute__((always_inline)) {
    if constexpr (kRows < kTileRows) {
      if (r + kRows > n_rows) return;
      multiply_rows<Element, kVectors, kRows>(tile, r);
      r += kRows;
    }
  };
  finish.template operator()<8>();
  finish.template operator()<4>();
  finish.template operator()<3>();
  finish.template operator()<2>();
  finish.template operator()<1>();
}

}  // namespace
}  // namespace framework::kernels
