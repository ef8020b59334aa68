// ggml's quantised formats. Each says only how to decode a block, for a vector of rows: `quants(block, s, j)`
// is bytes 4j to 4j + 3 of slice s, and `scales(block, s, out)` gives that slice's scales.
#pragma once

#include <type_traits>

#include "kernels/packing.h"

namespace framework::kernels {
namespace {

// A weight is scale * (quant - kZero) + offset. A slice has kParts runs, each with its own scale.
struct Scales {
  Floats scales[2];
  Floats offset;
};

// In a block of 256, each scale is a whole factor times the block's `unit(block)`, so the block is summed in
// integers. An offset is a whole minimum times -half(1), and `minimums(block, i)` has the i-th pair of those.
struct Factors {
  Ints scales[2];
};

template <class Format>
concept Nested = requires(Columns<Format> block) { Format::unit(block); };

template <class Format>
using ScalesOf = std::conditional_t<Nested<Format>, Factors, Scales>;

constexpr int kSignedBytes = -1;  // as kLargest: quants are int8
constexpr int kHasOffsets = -1;   // as kZero

template <int kLargestIn, int kZeroIn, int kPartsIn = 1>
struct Quants {
  static constexpr int kLargest = kLargestIn;
  static constexpr int kZero = kZeroIn;
  static constexpr int kParts = kPartsIn;
  // Whether the words of each 16 channels hold 0 1 8 9, 2 3 10 11 and so on. Inputs are then ordered to
  // match.
  static constexpr bool kInterleaved = false;
};

// `count` bits of every byte, moved from bit `from` to bit `to`.
INLINE auto bits(auto x, int from, int count, int to = 0) {
  return (from >= to ? x >> (from - to) : x << (to - from)) & (((1u << count) - 1) * 0x01010101u << to);
}

INLINE Ints field(Words x, int from, int count) { return Ints(x >> from & ((1u << count) - 1)); }

// Of sixteen bytes from word `first`: their low nibbles, then their high ones.
INLINE Words nibbles(auto block, int first, int j) { return bits(block.word(first + j % 4), j / 4 * 4, 4); }

// For a block with one scale, and perhaps an offset after it.
template <bool kHasOffset = false>
struct OneScale {
  static INLINE void scales(auto block, int, Scales& out) {
    out.scales[0] = block.half(0);
    if constexpr (kHasOffset) out.offset = block.half(1);
  }
};

struct Q4_0 : BlockLayout<32, 18, 1>, Quants<15, 8>, OneScale<> {
  static INLINE Words quants(Columns<Q4_0> block, int, int j) { return nibbles(block, 0, j); }
};

struct Q4_1 : BlockLayout<32, 20, 2>, Quants<15, kHasOffsets>, OneScale<true> {
  static INLINE Words quants(Columns<Q4_1> block, int, int j) { return nibbles(block, 0, j); }
};

// The bits under `mask` change places with those `distance` above them.
INLINE auto exchange_bits(auto x, uint32_t mask, int distance) {
  const auto moved = (x ^ x >> distance) & mask;
  return x ^ moved ^ moved << distance;
}

// The file has a bit of weight i at bit i. Exchanging bits 0 and 3, then 1 and 4, of that index moves it into
// the byte that the weight decodes to.
INLINE auto spread_bits(auto x) { return exchange_bits(exchange_bits(x, 0x00aa00aa, 7), 0x0000cccc, 14); }

// From such a word, the bits of the weights in word j of the quants.
INLINE Words spread_bit(Words x, int j, int to) { return bits(x, j % 2 * 4 + j / 2, 1, to); }

// Words: the fifth bits, then nibbles.
struct FiveBits {
  template <bool>
  static INLINE void arrange(auto& words) {
    words[0] = spread_bits(words[0]);
  }
  static INLINE Words quants(auto block, int, int j) {
    return nibbles(block, 1, j) | spread_bit(block.word(0), j, 4);
  }
};

struct Q5_0 : BlockLayout<32, 22, 1>, Quants<31, 16>, OneScale<>, FiveBits {};
struct Q5_1 : BlockLayout<32, 24, 2>, Quants<31, kHasOffsets>, OneScale<true>, FiveBits {};

struct Q8_0 : BlockLayout<32, 34, 1>, Quants<kSignedBytes, 0>, OneScale<> {
  static INLINE Words quants(Columns<Q8_0> block, int, int j) { return block.word(j); }
};

struct Q1_0 : BlockLayout<128, 18, 1>, Quants<2, 1>, OneScale<> {
  template <bool>
  static INLINE void arrange(auto& words) {
    UNROLL for (auto& x : words) x = spread_bits(x);
  }
  static INLINE Words quants(Columns<Q1_0> block, int s, int j) { return spread_bit(block.word(s), j, 1); }
};

struct Q2_0 : BlockLayout<64, 18, 1>, Quants<3, 1>, OneScale<> {
  // Transposes a word's four bytes of four weights.
  template <bool>
  static INLINE void arrange(auto& words) {
    UNROLL for (auto& x : words) x = exchange_bits(exchange_bits(x, 0x00cc00cc, 6), 0x0000f0f0, 12);
  }
  static INLINE Words quants(Columns<Q2_0> block, int s, int j) {
    return bits(block.word(2 * s + j / 4), j % 4 * 2, 2);
  }
};

// A byte is a fraction of 256 whose digits in base 3 are weights. Words: 8 and 4 with five digits, 1 with
// four.
struct TQ1_0 : BlockLayout<256, 54, 1, 52>, Quants<2, 1>, OneScale<> {
  static INLINE Words digit(Words x, int place) {
    static constexpr uint32_t kPowers[] = {0x10001, 0x30003, 0x90009, 0x1b001b, 0x510051};  // in both halves
    const auto power = HalfPairs(splat_word(kPowers + place));
    const Words even = multiply_high(HalfPairs(x) * (power << 8), 3);
    const Words odd = multiply_high(HalfPairs(x & 0xff00ff00) * power, 3 << 8);
    return even | (odd & 0xff00ff00);
  }
  static INLINE Words quants(Columns<TQ1_0> block, int s, int j) {
    if (s < 5) return digit(block.word(j), s);
    return s < 7 || j < 4 ? digit(block.word(8 + j % 4), 2 * (s - 5) + j / 4) : digit(block.word(12), j - 4);
  }
};

struct TQ2_0 : BlockLayout<256, 66, 1, 64>, Quants<3, 1>, OneScale<> {
  // Each of four words has weights of four slices. Transposed, it has those of one.
  template <bool>
  static INLINE void arrange(auto& words) {
    UNROLL for (int distance : {1, 2}) {
      UNROLL for (int i = 0; i < kWords; ++i) {
        if (i & distance) continue;
        const auto moved =
            (words[i] >> 2 * distance ^ words[i + distance]) & (distance == 1 ? 0x33333333 : 0x0f0f0f0f);
        words[i] ^= moved << 2 * distance;
        words[i + distance] ^= moved;
      }
    }
  }
  static INLINE Words quants(Columns<TQ2_0> block, int s, int j) {
    return bits(block.word(s / 4 * 8 + j / 4 * 4 + s % 4), j % 4 * 2, 2);
  }
};

INLINE Words non_linear(Words indices) {
  constexpr int8_t kLevels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return look_up(kLevels, indices);
}

struct IQ4_NL : BlockLayout<32, 18, 1>, Quants<kSignedBytes, 0>, OneScale<> {
  static INLINE Words quants(Columns<IQ4_NL> block, int, int j) { return non_linear(nibbles(block, 0, j)); }
};

// Words: the block scale with the scales' high bits, their low nibbles, then quants.
struct IQ4_XS : BlockLayout<256, 136>, Quants<kSignedBytes, 0> {
  static constexpr bool kScalesAhead = true;
  static INLINE Floats unit(Columns<IQ4_XS> block) { return low_half(block.word(0)); }
  static INLINE Words quants(Columns<IQ4_XS> block, int s, int j) {
    return non_linear(nibbles(block, 2 + 4 * s, j));
  }
  static INLINE void scales(Columns<IQ4_XS> block, int s, Factors& out) {
    out.scales[0] = (field(block.word(1), 4 * s, 4) | field(block.word(0), 16 + 2 * s, 2) << 4) - 32;
  }
};

// Four-bit floats, doubled to make them whole and raised by 12 to make them unsigned.
INLINE Words small_floats(Words indices) {
  constexpr int8_t kLevels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
  return look_up(kLevels, indices);
}

// The lone byte is the exponent of the scale.
struct MXFP4 : BlockLayout<32, 17>, Quants<24, 12> {
  static INLINE Words quants(Columns<MXFP4> block, int, int j) { return small_floats(nibbles(block, 0, j)); }
  static INLINE void scales(Columns<MXFP4> block, int, Scales& out) {
    out.scales[0] = Floats(block.byte() << 23) * 0.5f;
  }
};

// Words: four E4M3 scales, then two of quants for each scale.
struct NVFP4 : BlockLayout<64, 36>, Quants<24, 12, 2> {
  static INLINE Words quants(Columns<NVFP4> block, int s, int j) {
    return small_floats(bits(block.word(1 + 4 * s + j / 4 * 2 + j % 2), j / 2 % 2 * 4, 4));
  }
  static INLINE void scales(Columns<NVFP4> block, int s, Scales& out) {
    UNROLL for (int part = 0; part < 2; ++part) {
      // Its bits, read as F16, are 256 times too small. ggml takes its NaN for 0.
      const Ints scale = field(block.word(0), 16 * s + 8 * part, 7);
      out.scales[part] = low_half(Words(scale == 0x7f ? Ints{} : scale << 7)) * 128.f;
    }
  }
};

}  // namespace
}  // namespace framework::kernels
