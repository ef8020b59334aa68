// Moves blocks between the file's rows and a panel. Nothing is rounded, so rows can be read back.
#pragma once

#include "kernels/simd.h"

namespace framework::kernels {
namespace {

// How far ahead of its reads a stream asks for memory.
constexpr int kPrefetchBytes = 4096;

// A block of `kBytesIn` bytes: `kHalvesIn` 16-bit fields at offset `kHalvesAtIn`, and 32-bit words otherwise.
// One of an odd size starts with a byte. A panel stores each word for all its rows, then each half, then the
// byte.
template <int kValuesIn, int kBytesIn, int kHalvesIn = 0, int kHalvesAtIn = 0>
struct BlockLayout {
  static constexpr int kValues = kValuesIn;
  static constexpr int kBytes = kBytesIn;
  static constexpr int kHalves = kHalvesIn;
  static constexpr int kHalvesAt = kHalvesAtIn;
  static constexpr int kWords = (kBytes - 2 * kHalves) / 4;
  static constexpr bool kHasByte = kBytes % 2;
  static constexpr int kWordsAt = kHasByte + (kHalvesAt == 0 ? 2 * kHalves : 0);
  static constexpr int kPanelBytes = kBytes * kPanelRows;

  static constexpr int word_offset(int word, int row) { return 4 * (word * kPanelRows + row); }
  static constexpr int half_offset(int half, int row) {
    return word_offset(kWords, 0) + 2 * (half * kPanelRows + row);
  }
  static constexpr int byte_offset(int row) { return half_offset(kHalves, 0) + row; }
};

// A format may move the bits of a block's words, with `arrange<false>`, and back with `arrange<true>`.
template <class Format>
concept Arranged = requires(uint32_t (&words)[Format::kWords]) { Format::template arrange<true>(words); };

// Four rows' blocks, `stride` bytes apart, go to rows [row, row + 4) of a panel's block.
template <class Format>
INLINE void pack_four(const std::byte* block, size_t stride, int row, std::byte* panel) {
  UNROLL for (int next = 0; next < Format::kWords; next += 4) {
    const int first = least(next, Format::kWords - 4);  // the last four may overlap those before
    const auto of = [&](int r) INLINED {
      return load<FourWords>(block + r * stride + Format::kWordsAt + 4 * first);
    };
    const FourWords rows[] = {of(0), of(1), of(2), of(3)};
    UNROLL for (int i = 0; i < 4; ++i) {
      const FourWords even = zip_words(rows[0], rows[2], i / 2), odd = zip_words(rows[1], rows[3], i / 2);
      store(panel + Format::word_offset(first + i, row), zip_words(even, odd, i % 2));
    }
  }
  for (int r = 0; Format::kHasByte && r < 4; ++r) panel[Format::byte_offset(row + r)] = block[r * stride];
  int half = 0;
  UNROLL for (; half + 4 <= Format::kHalves; half += 4) {
    using TwoRuns = uint64_t __attribute__((vector_size(16)));
    const std::byte* from = block + Format::kHalvesAt + 2 * half;
    const FourWords upper = zip_halves(from, from + stride),
                    lower = zip_halves(from + 2 * stride, from + 3 * stride);
    UNROLL for (int i = 0; i < 4; ++i)
        store(panel + Format::half_offset(half + i, row), TwoRuns(zip_words(upper, lower, i / 2))[i % 2]);
  }
  UNROLL for (; half < Format::kHalves; ++half) {
    UNROLL for (int r = 0; r < 4; ++r) {
      std::memcpy(panel + Format::half_offset(half, row + r),
                  block + r * stride + Format::kHalvesAt + 2 * half, 2);
    }
  }
}

template <class Format>
void pack(const std::byte* rows, size_t row_bytes, int n_rows, std::byte* panel) {
  for (size_t at = 0; at < row_bytes; at += Format::kBytes, panel += Format::kPanelBytes) {
    // The next panel's rows, in address order.
    prefetch<Format::kPanelBytes>(rows + (row_bytes + at) * kPanelRows);
    prefetch<Format::kPanelBytes>(panel + kPrefetchBytes);
    const std::byte* blocks = rows + at;
    size_t stride = row_bytes;
    // The last panel may lack rows, and a row of floats may end inside a block.
    std::byte padded[kPanelRows][Format::kBytes];
    if (n_rows < kPanelRows || at + Format::kBytes > row_bytes) {
      std::memset(padded, 0, sizeof padded);
      for (int r = 0; r < n_rows; ++r)
        std::memcpy(padded[r], blocks + r * stride, least(Format::kBytes, row_bytes - at));
      blocks = reinterpret_cast<std::byte*>(padded), stride = Format::kBytes;
    }
    for (int row = 0; row < kPanelRows; row += 4)
      pack_four<Format>(blocks + row * stride, stride, row, panel);
    if constexpr (Arranged<Format>) {
      _Pragma("GCC unroll 1") for (int row = 0; row < kPanelRows; row += kLanes) {
        Words words[Format::kWords];
        UNROLL for (int i = 0; i < Format::kWords; ++i) words[i] =
            load<Words>(panel + Format::word_offset(i, row));
        Format::template arrange<false>(words);
        UNROLL for (int i = 0; i < Format::kWords; ++i) store(panel + Format::word_offset(i, row), words[i]);
      }
    }
  }
}

template <class Format>
void unpack(const std::byte* panel, int row, size_t row_bytes, std::byte* out) {
  for (size_t at = 0; at < row_bytes; at += Format::kBytes, panel += Format::kPanelBytes) {
    std::byte block[Format::kBytes];
    if constexpr (Format::kWords > 0) {
      uint32_t words[Format::kWords];
      for (int i = 0; i < Format::kWords; ++i) words[i] = load<uint32_t>(panel + Format::word_offset(i, row));
      if constexpr (Arranged<Format>) Format::template arrange<true>(words);
      std::memcpy(block + Format::kWordsAt, words, sizeof words);
    }
    for (int i = 0; i < Format::kHalves; ++i) {
      store(block + Format::kHalvesAt + 2 * i, load<uint16_t>(panel + Format::half_offset(i, row)));
    }
    if (Format::kHasByte) block[0] = panel[Format::byte_offset(row)];
    std::memcpy(out + at, block, least(Format::kBytes, row_bytes - at));
  }
}

// Takes the lines of a product's results from memory or from another core, over `n_steps` calls.
class Claims {
 public:
  INLINE Claims(const Multiplication& job, int n_steps)
      : next_(job.results), end_(next_ + job.n_results), step_((job.n_results + n_steps - 1) / n_steps) {}

  INLINE void advance() {
    for (int i = 0; next_ < end_ && i < step_; ++i) prefetch_to_write(*next_++);
  }

 private:
  float *const *next_, *const *end_;
  int step_;
};

// One vector's worth of rows of a packed block.
template <class Format>
struct Columns {
  const std::byte* block;
  size_t row;

  INLINE Words word(int i) const { return load<Words>(block + 4 * row + Format::word_offset(i, 0)); }
  INLINE Floats half(int i) const {
    return to_floats(load<Halves>(block + 2 * row + Format::half_offset(i, 0)));
  }
  INLINE Words byte() const { return Words(widen_bytes(block + Format::byte_offset(row))) & 0xff; }
};

}  // namespace
}  // namespace framework::kernels
