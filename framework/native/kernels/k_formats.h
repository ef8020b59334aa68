// The K-quants. A file scatters a slice's bits all over its block. A panel has them together, so that a slice
// is decoded with few, constant shifts and a block is read in order.
#pragma once

#include "kernels/formats.h"

namespace framework::kernels {
namespace {

// A format says where the file has the bits of `quants(block, s, j)`. Its `in_file(s, j, piece)` calls
// piece(word, from, count, to) for each run of them, with words counted from `kFirst`, the first of quants.
template <class Format, int kBits, int kFirst>
struct GatheredSlices {
  static constexpr bool kScalesAhead = true;
  static INLINE Floats unit(auto block) { return block.half(0); }

  // A slice has kBits words. Their bytes' low bits are the first quants, and their top bits hold the rest.
  static INLINE void in_panel(int s, int j, auto piece) {
    if (j < kBits) return piece(s * kBits + j, 0, kBits, 0);
    constexpr int kSpare = 8 - kBits;
    const int start = (j - kBits) * kBits;
    UNROLL for (int word = 0; word < kBits; ++word) {
      const int first = most(start, word * kSpare), end = least(start + kBits, (word + 1) * kSpare);
      if (first < end) piece(s * kBits + word, kBits + first - word * kSpare, end - first, first - start);
    }
  }

  template <bool kToFile, class Word, int kWords>
  static INLINE void arrange(Word (&words)[kWords]) {
    Word moved[8 * kBits] = {};
    UNROLL for (int s = 0; s < 8; ++s) {
      UNROLL for (int j = 0; j < 8; ++j) {
        Word quants = {};
        const auto take = [&](int word, int from, int count, int to)
                              INLINED { quants |= bits(words[kFirst + word], from, count, to); };
        const auto put = [&](int word, int from, int count, int to)
                             INLINED { moved[word] |= bits(quants, to, count, from); };
        if constexpr (kToFile) {
          in_panel(s, j, take), Format::in_file(s, j, put);
        } else {
          Format::in_file(s, j, take), in_panel(s, j, put);
        }
      }
    }
    std::memcpy(words + kFirst, moved, sizeof moved);
  }

  static INLINE Words quants(auto block, int s, int j) {
    Words found = {};
    in_panel(s, j, [&](int word, int from, int count, int to) INLINED {
      found |= bits(block.word(kFirst + word), from, count, to);
    });
    return found;
  }
};

// Words: 4 of 4-bit scales and minimums, then 16 of quants.
struct Q2_K : BlockLayout<256, 84, 2, 80>, Quants<3, kHasOffsets, 2>, GatheredSlices<Q2_K, 2, 4> {
  static INLINE void in_file(int s, int j, auto piece) { piece(s / 4 * 8 + j, s % 4 * 2, 2, 0); }
  static INLINE void scales(Columns<Q2_K> block, int s, Factors& out) {
    UNROLL for (int part = 0; part < 2; ++part) out.scales[part] =
        byte_of(bits(block.word(s / 2), 0, 4), s % 2 * 2 + part);
  }
  static INLINE Words minimums(Columns<Q2_K> block, int i) {
    return byte_pair(bits(block.word(i / 2), 4, 4), i % 2 * 2, i % 2 * 2 + 1);
  }
};

// Words: 8 of third bits, 16 of low bits, 3 of 6-bit scales.
struct Q3_K : BlockLayout<256, 110, 1, 108>, Quants<7, 4, 2>, GatheredSlices<Q3_K, 3, 0> {
  static INLINE void in_file(int s, int j, auto piece) {
    piece(8 + s / 4 * 8 + j, s % 4 * 2, 2, 0), piece(j, s, 1, 2);
  }
  static INLINE void scales(Columns<Q3_K> block, int s, Factors& out) {
    UNROLL for (int part = 0; part < 2; ++part) {
      const int i = 2 * s + part;
      const Words four =
          bits(block.word(24 + i / 4 % 2), i / 8 * 4, 4) | bits(block.word(26), i / 4 * 2, 2, 4);
      out.scales[part] = byte_of(four, i % 4) - 32;
    }
  }
};

// Words: 3 of 6-bit scales and minimums, then quants.
template <class Format, int kBits>
struct WithMinimums : BlockLayout<256, 16 + 32 * kBits, 2>,
                      Quants<(1 << kBits) - 1, kHasOffsets>,
                      GatheredSlices<Format, kBits, 3> {
  // The scales (0) or the minimums (1) of the first four slices, or of the last.
  static INLINE Words four(auto block, int which, bool last) {
    return last ? bits(block.word(2), 4 * which, 4) | bits(block.word(which), 6, 2, 4)
                : bits(block.word(which), 0, 6);
  }
  static INLINE void scales(auto block, int s, Factors& out) {
    out.scales[0] = byte_of(four(block, 0, s / 4), s % 4);
  }
  static INLINE Words minimums(auto block, int i) {
    return byte_pair(four(block, 1, i / 2), i % 2 * 2, i % 2 * 2 + 1);
  }
};

struct Q4_K : WithMinimums<Q4_K, 4> {
  static INLINE void in_file(int s, int j, auto piece) { piece(s / 2 * 8 + j, s % 2 * 4, 4, 0); }
};

// The quants are 8 words of fifth bits, then 32 of nibbles.
struct Q5_K : WithMinimums<Q5_K, 5> {
  static INLINE void in_file(int s, int j, auto piece) {
    piece(8 + s / 2 * 8 + j, s % 2 * 4, 4, 0), piece(j, s, 1, 4);
  }
};

// The same weights with their scales multiplied out, so that each slice of inputs keeps a scale of its own.
template <class Format>
struct Flat : Format {
  static void unit() = delete;
  static INLINE void scales(auto block, int s, Scales& out) {
    const auto factor = [&](int which)
                            INLINED { return to_floats(byte_of(Format::four(block, which, s / 4), s % 4)); };
    out.scales[0] = block.half(0) * factor(0);
    out.offset = -block.half(1) * factor(1);
  }
};

// Words: 32 of low nibbles, 16 of high bits, 4 of int8 scales.
struct Q6_K : BlockLayout<256, 210, 1, 208>, Quants<63, 32, 2>, GatheredSlices<Q6_K, 6, 0> {
  static INLINE void in_file(int s, int j, auto piece) {
    piece(s / 4 * 16 + s % 2 * 8 + j, s % 4 / 2 * 4, 4, 0), piece(32 + s / 4 * 8 + j, s % 4 * 2, 2, 4);
  }
  static INLINE void scales(Columns<Q6_K> block, int s, Factors& out) {
    UNROLL for (int part = 0; part < 2; ++part) {
      out.scales[part] = Ints(block.word(48 + s / 2) << (24 - s % 2 * 16 - part * 8)) >> 24;
    }
  }
};

}  // namespace
}  // namespace framework::kernels
