// One block of a group's rows, decoded on demand: `quants(row, s, j)` and `scales(row, s)` for the vector of
// rows from `row`.
#pragma once

#include "kernels/grids.h"

namespace framework::kernels {
namespace {

template <class Format>
struct GroupBlock {
  static constexpr int kSlices = Format::kValues / kSlice, kVectors = kGroupRows / kLanes;
  const std::byte* start;
  size_t gap;

  INLINE Columns<Format> columns(unsigned row) const {
    return {start + row / kPanelRows * gap, row % kPanelRows};
  }
  INLINE Words quants(int row, int s, int j) const { return Format::quants(columns(row), s, j); }
};

template <class Format>
struct Decoder : GroupBlock<Format> {
  INLINE Decoder(GroupBlock<Format> block) : GroupBlock<Format>(block) {}
  INLINE Scales scales(int row, int s) const {
    Scales found = {};
    Format::scales(this->columns(row), s, found);
    return found;
  }
};

// Scales that are packed together are decoded together, which shares work and makes every shift a constant.
template <class Format>
  requires Format::kScalesAhead
struct Decoder<Format> : GroupBlock<Format> {
  using GroupBlock<Format>::kSlices, GroupBlock<Format>::kVectors;
  ScalesOf<Format> all[kVectors][kSlices];

  INLINE Decoder(GroupBlock<Format> block) : GroupBlock<Format>(block) {
    _Pragma("GCC unroll 1") for (int v = 0; v < kVectors; ++v) {
      UNROLL for (int s = 0; s < kSlices; ++s) Format::scales(block.columns(v * kLanes), s, all[v][s]);
    }
  }
  INLINE const auto& scales(int row, int s) const { return all[row / kLanes][s]; }
};

// A block of a grid format is split and looked up as a whole. Slice by slice, the chains of dependent
// instructions are too long for the processor to overlap.
template <class Format>
  requires requires { typename Format::Grid; }
struct Decoder<Format> : GroupBlock<Format> {
  using GroupBlock<Format>::kSlices, GroupBlock<Format>::kVectors;
  typename Format::Runs runs[kVectors][kSlices];
  GridSlice slices[kVectors][kSlices];

  INLINE Decoder(GroupBlock<Format> block) : GroupBlock<Format>(block) {
    // Splitting reads a block out of order, and then waits for memory once a block despite our prefetches,
    // unless the processor has first seen its lines read in order. Narrower vectors are too slow to wait.
    if constexpr (kLanes == 16)
      touch<Format::kPanelBytes>(block.start), touch<Format::kPanelBytes>(block.start + block.gap);
    _Pragma("GCC unroll 1") for (int v = 0; v < kVectors; ++v) {
      UNROLL for (int s = 0; s < kSlices; ++s)
          Format::split(block.columns(v * kLanes), s, runs[v][s], slices[v][s]);
    }
    Format::Grid::codes.look_up(reinterpret_cast<Words*>(&runs), sizeof runs / sizeof(Words));
  }
  INLINE Words quants(int row, int s, int j) const {
    return Format::Grid::quants(runs[row / kLanes][s], slices[row / kLanes][s].signs, j);
  }
  INLINE const Factors& scales(int row, int s) const { return slices[row / kLanes][s]; }
};

}  // namespace
}  // namespace framework::kernels
