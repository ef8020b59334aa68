// The IQ1, IQ2 and IQ3 formats. Each says only where a slice has its indices into a grid, signs and scales.
#pragma once

#include "kernels/grids.h"

namespace framework::kernels {
namespace {

// The unit is the block's scale over `kDivisor`.
template <class GridIn, int kDivisor, int kParts = 1>
struct GridQuants : Quants<2 * GridIn::kLargest, GridIn::kLargest, kParts> {
  using Grid = GridIn;
  using Runs = Grid::Runs;
  static constexpr bool kInterleaved = true;
  static INLINE Floats unit(auto block) { return block.half(0) / kDivisor; }
};

template <ggml_type kType, int kPoints, int kHighAt = 3>
using Iq2Grid = SignedGrid<Grid<kType, kPoints, kHighAt, 8, 25, 43>>;

// Fields of `width` bits, copied so that each one in the low half has the next in the same place of the high.
INLINE Words field_pairs(Ints fields, int width) { return Words(fields | fields << (16 - width)); }

// Four indices: the bytes of `low`, each under a field of `high`.
INLINE void four_indices(Words low, Ints high, int width, Words (&out)[2]) {
  UNROLL for (int h = 0; h < 2; ++h) {
    const Words above = field_pairs(high, width) << (8 - 2 * width * h) & ((1 << width) - 1) * 0x01000100;
    out[h] = byte_pair(low, 2 * h, 2 * h + 1) | above;
  }
}

// Eight indices: the bytes of two words, each under a bit of `high`.
template <class Block>
INLINE void eight_indices(Block block, int first, Ints high, Words (&out)[4]) {
  UNROLL for (int i = 0; i < 4; ++i) {
    const Words above = field_pairs(high, 2) << (8 - i / 2 * 4 - i % 2) & 0x01000100;
    out[i] = (block.word(first + i / 2) >> i % 2 * 8 & 0x00ff00ff) | above;
  }
}

// The signs of 16 weights, from two bytes of a word.
INLINE Words sign_pair(Words signs, int first, int second) {
  const Words pair = byte_pair(signs, first, second);
  return pair | pair << 7;
}

INLINE void sign_bytes(Words signs, GridSlice& out) {
  UNROLL for (int h = 0; h < 2; ++h) out.signs[h] = sign_pair(signs, 2 * h, 2 * h + 1);
}

// Seven signs from the even bytes of one word and the odd bytes of another. The eighth makes their parity
// even.
INLINE Words with_parity(Words even, Words odd) {
  constexpr int8_t kTop = -128;
  constexpr int8_t kParities[16] = {0, kTop, kTop, 0, kTop, 0, 0, kTop, kTop, 0, 0, kTop, 0, kTop, kTop, 0};
  const Words signs = (even & 0x007f007f) | (odd & 0x7f007f00);
  return signs | look_up(kParities, (signs ^ signs >> 4) & 0x0f0f0f0f);
}

// An odd number, from its bits above the lowest.
INLINE Ints odd_scale(Words word, int from, int count) { return field(word, from, count) * 2 + 1; }

// Four times seven signs, then the scale.
INLINE void signs_and_scale(Words word, GridSlice& out) {
  const Words halves = blend_halves(word, word << 2);
  sign_bytes(with_parity(halves, halves << 1), out);
  out.scales[0] = odd_scale(word, 28, 4);
}

// A scale of four bits for each 16 weights, from word `first` on.
template <class Block>
INLINE void nibble_scales(Block block, int first, int s, GridSlice& out) {
  UNROLL for (int h = 0; h < 2; ++h) {
    out.scales[h] = odd_scale(block.word(first + s / 4), s % 4 * 8 + 4 * h, 4);
  }
}

// Words: 8 of indices, then 16 bits a slice: the indices' high bits, the scale and the sign of the shift.
struct IQ1_S : BlockLayout<256, 50, 1>, GridQuants<ShiftedGrid, 8> {
  static INLINE void split(Columns<IQ1_S> block, int s, Runs& indices, GridSlice& out) {
    const Words rest = block.word(8 + s / 2) << (16 - s % 2 * 16);
    four_indices(block.word(s), field(rest, 16, 12), 3, indices);
    out.signs[0] = out.signs[1] = ~Words(Ints(rest) >> 31) & 0x02020202;
    out.scales[0] = odd_scale(rest, 28, 3);
  }
};

// Words: 8 of indices, 4 with a nibble for each run (high bits and sign), 2 of 3-bit scales. The top nibbles
// of those last four halves are the block's scale.
struct IQ1_M : BlockLayout<256, 56>, GridQuants<ShiftedGrid, 8, 2> {
  static INLINE Floats unit(Columns<IQ1_M> block) {
    const Words tops = (block.word(12) >> 12 & 0x000f000f) | (block.word(13) >> 4 & 0x0f000f00);
    return low_half(tops | tops >> 12) / 8;
  }
  static INLINE void split(Columns<IQ1_M> block, int s, Runs& indices, GridSlice& out) {
    UNROLL for (int h = 0; h < 2; ++h) {
      const Words nibbles = field_pairs(field(block.word(8 + s / 2), s % 2 * 16 + 8 * h, 8), 4);
      indices[h] = byte_pair(block.word(s), 2 * h, 2 * h + 1) | (nibbles << 8 & 0x07000700);
      out.signs[h] = ~Words(SignedPairs(nibbles << 12) >> 15) & 0x02020202;
      out.scales[h] = odd_scale(block.word(12 + s / 4), s / 2 % 2 * 16 + s % 2 * 6 + 3 * h, 3);
    }
  }
};

// Two words a slice: indices, then signs and the scale.
struct IQ2_XXS : BlockLayout<256, 66, 1>, GridQuants<Iq2Grid<GGML_TYPE_IQ2_XXS, 256>, 8> {
  static INLINE void split(Columns<IQ2_XXS> block, int s, Runs& indices, GridSlice& out) {
    four_indices(block.word(2 * s), Ints{}, 0, indices);
    signs_and_scale(block.word(2 * s + 1), out);
  }
};

// Words: 16 whose halves each have an index and seven signs, then 2 of scales.
struct IQ2_XS : BlockLayout<256, 74, 1>, GridQuants<Iq2Grid<GGML_TYPE_IQ2_XS, 512>, 8, 2> {
  static INLINE void split(Columns<IQ2_XS> block, int s, Runs& indices, GridSlice& out) {
    const Words signs = with_parity(block.word(2 * s) >> 9, block.word(2 * s + 1) >> 1);
    UNROLL for (int h = 0; h < 2; ++h) {
      indices[h] = block.word(2 * s + h) & 0x01ff01ff;
      out.signs[h] = sign_pair(signs, h, h + 2);
    }
    nibble_scales(block, 16, s, out);
  }
};

// Words: 8 of indices, 8 of signs, 2 of the indices' high bits, 2 of scales.
struct IQ2_S : BlockLayout<256, 82, 1>, GridQuants<Iq2Grid<GGML_TYPE_IQ2_S, 1024, 66>, 8, 2> {
  static INLINE void split(Columns<IQ2_S> block, int s, Runs& indices, GridSlice& out) {
    four_indices(block.word(s), field(block.word(16 + s / 4), s % 4 * 8, 8), 2, indices);
    sign_bytes(block.word(8 + s), out);
    nibble_scales(block, 18, s, out);
  }
};

// Words: 16 of indices, then one a slice of signs and the scale.
struct IQ3_XXS : BlockLayout<256, 98, 1>,
                 GridQuants<SignedGrid<Grid<GGML_TYPE_IQ3_XXS, 256, 3, 2, 6, 10, 14, 18, 22, 26, 31>>, 2> {
  static INLINE void split(Columns<IQ3_XXS> block, int s, Runs& indices, GridSlice& out) {
    eight_indices(block, 2 * s, Ints{}, indices);
    signs_and_scale(block.word(16 + s), out);
  }
};

// Words: 16 of indices, 2 of their ninth bits, 8 of signs, 1 of scales.
struct IQ3_S : BlockLayout<256, 110, 1>,
               GridQuants<SignedGrid<Grid<GGML_TYPE_IQ3_S, 512, 66, 1, 3, 5, 7, 9, 11, 13, 15>>, 1> {
  static INLINE void split(Columns<IQ3_S> block, int s, Runs& indices, GridSlice& out) {
    eight_indices(block, 2 * s, field(block.word(16 + s / 4), s % 4 * 8, 8), indices);
    sign_bytes(block.word(18 + s), out);
    out.scales[0] = odd_scale(block.word(26), 4 * s, 4);
  }
};

}  // namespace
}  // namespace framework::kernels
