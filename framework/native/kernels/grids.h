// The grids of the IQ1, IQ2 and IQ3 formats: the points that a run of 8 or 4 weights may be.
//
// A point is held as a 16-bit code, so a word has two runs. They are eight channels apart, which is why these
// formats interleave their channels.
#pragma once

#include "kernels/code_table.h"
#include "kernels/formats.h"

namespace framework::kernels {
namespace {

// What a slice has beside its points.
struct GridSlice : Factors {
  Words signs[2];  // for each 16 weights
};

// The points of `kType`, whose coordinates are proportional to `kLevels`. A block's first run has its index
// in byte 2, and any higher bits of it in byte `kHighAt`.
template <ggml_type kType, int kPoints, int kHighAt, int... kLevels>
struct Grid {
  static constexpr int kCount = sizeof...(kLevels), kSorted[8] = {kLevels...};
  static constexpr int kLargest = kSorted[kCount - 1];
  // A code has each coordinate's rank among the levels: even ones in its low byte, odd ones in its high byte.
  static constexpr int kRankBits = kCount > 4 ? 4 : 2, kRun = 16 / kRankBits;
  using Runs = Words[kSlice / kRun / 2];  // a slice's indices, or their codes
  static inline CodeTable<kPoints> codes;

  static void learn() { [[maybe_unused]] static const bool known = (read_points(), true); }

 private:
  // From ggml's decoding of blocks that are empty but for an index and a scale of 1.
  static void read_points() {
    float unit = 0;
    for (int point = 0; point < kPoints; ++point) {
      alignas(4) uint8_t block[128] = {0x00, 0x3c, uint8_t(point)};
      block[kHighAt] |= point >> 8;
      float values[256];
      ggml_get_type_traits(kType)->to_float(block, values, 256);
      if (point == 0) unit = values[0] / kSorted[0];  // every grid starts at its lowest corner
      int code = 0;
      for (int i = 0; i < kRun; ++i) {
        code |= ((kLevels * unit < values[i]) + ...) << (i % 2 * 8 + i / 2 * kRankBits);
      }
      codes.set(point, code);
    }
  }
};

// A grid of magnitudes. Bit 2j of each byte of `signs` is set if that byte of word j is negative.
template <class Points>
struct SignedGrid : Points {
  static INLINE Words quants(const Points::Runs& codes, const Words (&signs)[2], int j) {
    if constexpr (Points::kRun == 8) {
      const int pair = j % 2 * 2;  // words j and j + 2 share the work, a nibble each
      const Words both = (codes[j / 4] >> pair & 0x33333333) | (signs[j / 4] << (2 - pair) & 0x44444444);
      return weights(both >> j % 4 / 2 * 4);
    } else {
      return weights(codes[j / 2] >> j % 2 * 4 | bits(signs[j / 4], j % 4 * 2, 1, 3));
    }
  }

 private:
  // Each byte has a rank with a sign just above it. It becomes that weight, raised to be unsigned.
  static INLINE Words weights(Words ranks) {
    static constexpr auto kTable = [] {
      constexpr int kSign = Points::kRun == 8 ? 4 : 8;
      struct {
        int8_t entries[16];
      } table = {};
      for (int i = 0; i < 16; ++i) {
        table.entries[i] = Points::kLargest + (i & kSign ? -1 : 1) * Points::kSorted[i % kSign];
      }
      return table;
    }();
    return look_up(kTable.entries, as_indices(ranks));
  }
};

// Ternary weights, counted in eighths and moved by one: up where their byte of `signs` is 2, down where it is
// 0.
struct ShiftedGrid : Grid<GGML_TYPE_IQ1_S, 2048, 34, -7, 1, 9> {
  static INLINE Words quants(const Runs& codes, const Words (&signs)[2], int j) {
    return bits(codes[j / 4], j % 4 * 2, 2, 3) | signs[j / 4];
  }
};

}  // namespace
}  // namespace framework::kernels
