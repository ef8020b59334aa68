// ggml's quantised formats. Each says only how to decode 32 of a block's weights, for a vector of rows.
#pragma once

#include "kernels/packing.h"

namespace framework::kernels {
namespace {

// A weight is scale * (quant - kZero) + offset. A slice has kParts runs, each with its own scale and offset.
struct Slice {
  Words quants[8];  // four consecutive bytes of each row
  Floats scales[2];
  Floats offsets[2];
};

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
INLINE Words bits(Words x, int from, int count, int to = 0) {
  return (from >= to ? x >> (from - to) : x << (to - from)) & (((1u << count) - 1) * 0x01010101u << to);
}

INLINE Ints field(Words x, int from, int count) { return Ints(x >> from & ((1u << count) - 1)); }

// Sixteen bytes from word `first`: their low nibbles, then their high ones.
template <class Block>
INLINE void split_nibbles(Block block, int first, Slice& out) {
  UNROLL for (int j = 0; j < 8; ++j) out.quants[j] = bits(block.word(first + j % 4), j / 4 * 4, 4);
}

template <class Block>
INLINE void scale_and_offset(Block block, Slice& out) {
  out.scales[0] = block.half(0);
  out.offsets[0] = block.half(1);
}

struct Q4_0 : BlockLayout<32, 18, 1>, Quants<15, 8> {
  static INLINE void decode(Columns<Q4_0> block, int, Slice& out) {
    split_nibbles(block, 0, out);
    out.scales[0] = block.half(0);
  }
};

struct Q4_1 : BlockLayout<32, 20, 2>, Quants<15, kHasOffsets> {
  static INLINE void decode(Columns<Q4_1> block, int, Slice& out) {
    split_nibbles(block, 0, out);
    scale_and_offset(block, out);
  }
};

// The bits under `mask` change places with those `distance` above them.
INLINE auto exchange_bits(auto x, uint32_t mask, int distance) {
  const auto moved = (x ^ x >> distance) & mask;
  return x ^ moved ^ moved << distance;
}

// The file has a bit of weight i at bit i. Exchanging bits 0 and 3, then 1 and 4, of that index moves it into
// the byte that the weight decodes to.
INLINE auto spread_bits(auto x) { return exchange_bits(exchange_bits(x, 0x00aa00aa, 7), 0x0000cccc, 14); }

// From such a word, the bits of the weights in `quants[j]`.
INLINE Words spread_bit(Words x, int j, int to) { return bits(x, j % 2 * 4 + j / 2, 1, to); }

template <class Block>
INLINE void five_bit_quants(Block block, Slice& out) {
  split_nibbles(block, 1, out);
  UNROLL for (int j = 0; j < 8; ++j) out.quants[j] |= spread_bit(block.word(0), j, 4);
}

struct Q5_0 : BlockLayout<32, 22, 1>, Quants<31, 16> {
  static INLINE void shuffle(int first, auto& words) {
    if (first == 0) words[0] = spread_bits(words[0]);
  }
  static INLINE void decode(Columns<Q5_0> block, int, Slice& out) {
    five_bit_quants(block, out);
    out.scales[0] = block.half(0);
  }
};

struct Q5_1 : BlockLayout<32, 24, 2>, Quants<31, kHasOffsets> {
  static INLINE void shuffle(int first, auto& words) {
    if (first == 0) words[0] = spread_bits(words[0]);
  }
  static INLINE void decode(Columns<Q5_1> block, int, Slice& out) {
    five_bit_quants(block, out);
    scale_and_offset(block, out);
  }
};

struct Q8_0 : BlockLayout<32, 34, 1>, Quants<kSignedBytes, 0> {
  static INLINE void decode(Columns<Q8_0> block, int, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) out.quants[j] = block.word(j);
    out.scales[0] = block.half(0);
  }
};

struct Q1_0 : BlockLayout<128, 18, 1>, Quants<2, 1> {
  static INLINE void shuffle(int, auto& words) { UNROLL for (auto& x : words) x = spread_bits(x); }
  static INLINE void decode(Columns<Q1_0> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) out.quants[j] = spread_bit(block.word(s), j, 1);
    out.scales[0] = block.half(0);
  }
};

struct Q2_0 : BlockLayout<64, 18, 1>, Quants<3, 1> {
  // Transposes a word's four bytes of four weights.
  static INLINE void shuffle(int, auto& words) {
    UNROLL for (auto& x : words) x = exchange_bits(exchange_bits(x, 0x00cc00cc, 6), 0x0000f0f0, 12);
  }
  static INLINE void decode(Columns<Q2_0> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) out.quants[j] = bits(block.word(2 * s + j / 4), j % 4 * 2, 2);
    out.scales[0] = block.half(0);
  }
};

// A byte is a fraction of 256 whose digits in base 3 are weights. Words: 8 and 4 with five digits, 1 with
// four.
struct TQ1_0 : BlockLayout<256, 54, 1, 52>, Quants<2, 1> {
  static INLINE Words digit(Words x, int place) {
    static constexpr uint32_t kPowers[] = {0x10001, 0x30003, 0x90009, 0x1b001b, 0x510051};  // in both halves
    const auto power = HalfPairs(splat_word(kPowers + place));
    const Words even = multiply_high(HalfPairs(x) * (power << 8), 3);
    const Words odd = multiply_high(HalfPairs(x & 0xff00ff00) * power, 3 << 8);
    return even | (odd & 0xff00ff00);
  }
  static INLINE void decode(Columns<TQ1_0> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) {
      if (s < 5) {
        out.quants[j] = digit(block.word(j), s);
      } else if (s < 7 || j < 4) {
        out.quants[j] = digit(block.word(8 + j % 4), 2 * (s - 5) + j / 4);
      } else {
        out.quants[j] = digit(block.word(12), j - 4);
      }
    }
    out.scales[0] = block.half(0);
  }
};

struct TQ2_0 : BlockLayout<256, 66, 1, 64>, Quants<3, 1> {
  // Each of four words has weights of four slices. Transposed, it has those of one.
  static INLINE void shuffle(int, auto& words) {
    UNROLL for (int distance : {1, 2}) {
      UNROLL for (int i : {0, 3 - distance}) {
        const auto moved =
            (words[i] >> 2 * distance ^ words[i + distance]) & (distance == 1 ? 0x33333333 : 0x0f0f0f0f);
        words[i] ^= moved << 2 * distance;
        words[i + distance] ^= moved;
      }
    }
  }
  static INLINE void decode(Columns<TQ2_0> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) out.quants[j] =
        bits(block.word(s / 4 * 8 + j / 4 * 4 + s % 4), j % 4 * 2, 2);
    out.scales[0] = block.half(0);
  }
};

// Words: 4 of 4-bit scales and minimums, then 16 of quants.
struct Q2_K : BlockLayout<256, 84, 2, 80>, Quants<3, kHasOffsets, 2> {
  static INLINE void decode(Columns<Q2_K> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) out.quants[j] = bits(block.word(4 + s / 4 * 8 + j), s % 4 * 2, 2);
    UNROLL for (int part = 0; part < 2; ++part) {
      const Words pair = block.word(s / 2) >> (s % 2 * 16 + part * 8);
      out.scales[part] = block.half(0) * to_floats(field(pair, 0, 4));
      out.offsets[part] = block.half(1) * to_floats(-field(pair, 4, 4));
    }
  }
};

// Words: 8 of third bits, 16 of low bits, 3 of 6-bit scales.
struct Q3_K : BlockLayout<256, 110, 1, 108>, Quants<7, 4, 2> {
  static INLINE void decode(Columns<Q3_K> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) {
      out.quants[j] = bits(block.word(8 + s / 4 * 8 + j), s % 4 * 2, 2) | bits(block.word(j), s, 1, 2);
    }
    UNROLL for (int part = 0; part < 2; ++part) {
      const int i = 2 * s + part;
      const Ints low = field(block.word(24 + i / 4 % 2), i % 4 * 8 + i / 8 * 4, 4);
      const Ints high = field(block.word(26), i % 4 * 8 + i / 4 * 2, 2);
      out.scales[part] = block.half(0) * to_floats((low | high << 4) - 32);
    }
  }
};

// The words of Q4_K and Q5_K start with 3 of 6-bit scales and minimums.
template <class Block>
INLINE void six_bit_scales(Block block, int s, Slice& out) {
  const auto factor = [&](int which) {
    const int byte = s % 4 * 8;
    if (s < 4) return field(block.word(which), byte, 6);
    return field(block.word(2), byte + 4 * which, 4) | field(block.word(which), byte + 6, 2) << 4;
  };
  scale_and_offset(block, out);
  out.scales[0] *= to_floats(factor(0));
  out.offsets[0] *= -to_floats(factor(1));
}

struct Q4_K : BlockLayout<256, 144, 2>, Quants<15, kHasOffsets> {
  static INLINE void decode(Columns<Q4_K> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) out.quants[j] = bits(block.word(3 + s / 2 * 8 + j), s % 2 * 4, 4);
    six_bit_scales(block, s, out);
  }
};

struct Q5_K : BlockLayout<256, 176, 2>, Quants<31, kHasOffsets> {
  static INLINE void decode(Columns<Q5_K> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) {
      out.quants[j] = bits(block.word(11 + s / 2 * 8 + j), s % 2 * 4, 4) | bits(block.word(3 + j), s, 1, 4);
    }
    six_bit_scales(block, s, out);
  }
};

// Words: 32 of low nibbles, 16 of high bits, 4 of int8 scales.
struct Q6_K : BlockLayout<256, 210, 1, 208>, Quants<63, 32, 2> {
  static INLINE void decode(Columns<Q6_K> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) {
      out.quants[j] = bits(block.word(s / 4 * 16 + s % 2 * 8 + j), s % 4 / 2 * 4, 4) |
                      bits(block.word(32 + s / 4 * 8 + j), s % 4 * 2, 2, 4);
    }
    UNROLL for (int part = 0; part < 2; ++part) {
      const Ints scale = Ints(block.word(48 + s / 2) << (24 - s % 2 * 16 - part * 8)) >> 24;
      out.scales[part] = block.half(0) * to_floats(scale);
    }
  }
};

template <class Block>
INLINE void non_linear_quants(Block block, int first, Slice& out) {
  constexpr int8_t kLevels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  split_nibbles(block, first, out);
  UNROLL for (Words& quants : out.quants) quants = look_up(kLevels, quants);
}

struct IQ4_NL : BlockLayout<32, 18, 1>, Quants<kSignedBytes, 0> {
  static INLINE void decode(Columns<IQ4_NL> block, int, Slice& out) {
    non_linear_quants(block, 0, out);
    out.scales[0] = block.half(0);
  }
};

// Words: the block scale with the scales' high bits, their low nibbles, then quants.
struct IQ4_XS : BlockLayout<256, 136>, Quants<kSignedBytes, 0> {
  static INLINE void decode(Columns<IQ4_XS> block, int s, Slice& out) {
    non_linear_quants(block, 2 + 4 * s, out);
    const Ints scale = field(block.word(1), 4 * s, 4) | field(block.word(0), 16 + 2 * s, 2) << 4;
    out.scales[0] = low_half(block.word(0)) * to_floats(scale - 32);
  }
};

// Four-bit floats, doubled to make them whole and raised by 12 to make them unsigned.
INLINE void float_quants(Slice& out) {
  constexpr int8_t kLevels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
  UNROLL for (Words& quants : out.quants) quants = look_up(kLevels, quants);
}

// The lone byte is the exponent of the scale.
struct MXFP4 : BlockLayout<32, 17>, Quants<24, 12> {
  static INLINE void decode(Columns<MXFP4> block, int, Slice& out) {
    split_nibbles(block, 0, out);
    float_quants(out);
    out.scales[0] = Floats(block.byte() << 23) * 0.5f;
  }
};

// Words: four E4M3 scales, then two of quants for each scale.
struct NVFP4 : BlockLayout<64, 36>, Quants<24, 12, 2> {
  static INLINE void decode(Columns<NVFP4> block, int s, Slice& out) {
    UNROLL for (int j = 0; j < 8; ++j) out.quants[j] =
        bits(block.word(1 + 4 * s + j / 4 * 2 + j % 2), j / 2 % 2 * 4, 4);
    float_quants(out);
    UNROLL for (int part = 0; part < 2; ++part) {
      // Its bits, read as F16, are 256 times too small. ggml takes its NaN for 0.
      const Ints scale = field(block.word(0), 16 * s + 8 * part, 7);
      out.scales[part] = low_half(Words(scale == 0x7f ? Ints{} : scale << 7)) * 128.f;
    }
  }
};

}  // namespace
}  // namespace framework::kernels
