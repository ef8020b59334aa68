// Moves blocks between the file's rows and a panel. Nothing is rounded, so rows can be read back.
#pragma once

#include "kernels/simd.h"

namespace framework::kernels {
namespace {

// A block of `kBytesIn` bytes: `kHalvesIn` 16-bit fields at offset `kHalvesAtIn`, and 32-bit words otherwise.
// A panel stores each word for all its rows, then each half.
template <int kValuesIn, int kBytesIn, int kHalvesIn = 0, int kHalvesAtIn = 0>
struct BlockLayout {
  static constexpr int kValues = kValuesIn;
  static constexpr int kBytes = kBytesIn;
  static constexpr int kHalves = kHalvesIn;
  static constexpr int kHalvesAt = kHalvesAtIn;
  static constexpr int kWords = (kBytes - 2 * kHalves) / 4;
  static constexpr int kWordsAt = kHalvesAt == 0 ? 2 * kHalves : 0;
  static constexpr int kPanelBytes = kBytes * kPanelRows;

  static constexpr int word_offset(int word, int row) { return 4 * (word * kPanelRows + row); }
  static constexpr int half_offset(int half, int row) {
    return word_offset(kWords, 0) + 2 * (half * kPanelRows + row);
  }
  // A format may reorder the bits of a word, by a permutation that is its own inverse.
  static uint32_t shuffle(int /*word*/, uint32_t bits) { return bits; }
};

template <class Format>
INLINE void pack_block(const std::byte* block, int row, std::byte* panel) {
  UNROLL for (int i = 0; i < Format::kWords; ++i) {
    const auto word = load<uint32_t>(block + Format::kWordsAt + 4 * i);
    store(panel + Format::word_offset(i, row), Format::shuffle(i, word));
  }
  UNROLL for (int i = 0; i < Format::kHalves; ++i) {
    store(panel + Format::half_offset(i, row), load<uint16_t>(block + Format::kHalvesAt + 2 * i));
  }
}

template <class Format>
void pack(const std::byte* rows, size_t row_bytes, int n_rows, std::byte* panel) {
  size_t at = 0;
  for (; at + Format::kBytes <= row_bytes; at += Format::kBytes, panel += Format::kPanelBytes) {
    for (int row = 0; row < n_rows; ++row) {
      const std::byte* block = rows + row * row_bytes + at;
      prefetch<Format::kBytes>(block + 256);
      pack_block<Format>(block, row, panel);
    }
  }
  // Only rows of floats can end inside a block.
  for (int row = 0; at < row_bytes && row < n_rows; ++row) {
    std::byte padded[Format::kBytes] = {};
    std::memcpy(padded, rows + row * row_bytes + at, row_bytes - at);
    pack_block<Format>(padded, row, panel);
  }
}

template <class Format>
void unpack(const std::byte* panel, int row, size_t row_bytes, std::byte* out) {
  for (size_t at = 0; at < row_bytes; at += Format::kBytes, panel += Format::kPanelBytes) {
    std::byte block[Format::kBytes];
    for (int i = 0; i < Format::kWords; ++i) {
      const auto word = load<uint32_t>(panel + Format::word_offset(i, row));
      store(block + Format::kWordsAt + 4 * i, Format::shuffle(i, word));
    }
    for (int i = 0; i < Format::kHalves; ++i) {
      store(block + Format::kHalvesAt + 2 * i, load<uint16_t>(panel + Format::half_offset(i, row)));
    }
    std::memcpy(out + at, block, least(Format::kBytes, row_bytes - at));
  }
}

// One vector's worth of rows of a packed block.
template <class Format>
struct Columns {
  const std::byte* block;
  int row;

  INLINE Words word(int i) const { return load<Words>(block + Format::word_offset(i, row)); }
  INLINE Floats half(int i) const { return to_floats(load<Halves>(block + Format::half_offset(i, row))); }
};

// How far ahead of its reads a product asks for weights.
constexpr int kPrefetchBytes = 4096;

}  // namespace
}  // namespace framework::kernels
