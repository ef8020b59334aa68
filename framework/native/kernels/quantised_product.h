// Quantised weights times 8-bit inputs, for any format and any number of tokens.
//
// A slice of weights is decoded into registers once and then meets every token, so decoding costs next to
// nothing for a prompt, and the same loop streams weights from memory for a single token.
#pragma once

#include "kernels/grids.h"

namespace framework::kernels {
namespace {

#if defined(__AVX512VNNI__) || defined(KERNELS_AVX_VNNI)
constexpr bool kHasVnni = true;
#else
constexpr bool kHasVnni = false;
#endif

// 32 channels of one token.
struct QuantisedInput {
  int8_t quants[kSlice];
  float scale;
  union {                   // per part:
    int32_t starts[2];      // -zero * the sum of the quants, where a format has a zero point
    float channel_sums[2];  // where it has offsets
  };
};

// VNNI multiplies unsigned weights, so signed ones are moved up by 128.
template <class Format>
constexpr int kZeroPoint = Format::kLargest == kSignedBytes && kHasVnni ? 128 : Format::kZero;

template <int kZero, int kParts, bool kInterleaved>
void quantise(const float* x, int64_t width, std::byte* out, size_t stride) {
  constexpr int kVectors = kSlice / kLanes;
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  for (const float* end = x + width; x < end; x += kSlice, out += stride) {
    auto& input = *reinterpret_cast<QuantisedInput*>(out);
    // Magnitudes order as their bits do, with NaN above all, so that it reaches the scale and the results.
    const auto larger = [](Ints a, Ints b) { return Ints(INTRINSIC(max_epi32)(Raw(a), Raw(b))); };
    Ints largest = {};
    UNROLL for (int v = 0; v < kVectors; ++v) largest =
        larger(largest, load<Ints>(x + v * kLanes) & 0x7fffffff);
    const float scale = input.scale = __builtin_bit_cast(float, reduce(largest, larger)) * (1.f / 127);
    const float inverse = scale > 1e-36f ? 1 / scale : 0;
    Words sums[kParts] = {};  // unsigned, because NaN rounds to the least integer
    UNROLL for (int v = 0; v < kVectors; ++v) {
      const Ints quants = Ints(INTRINSIC(cvtps_epi32)(load<Floats>(x + v * kLanes) * inverse));
      store(input.quants + v * kLanes, __builtin_convertvector(quants, Bytes));
      sums[v * kParts / kVectors] += Words(quants);
    }
    UNROLL for (int at = 0; kInterleaved && at < kSlice; at += 16) {
      store(input.quants + at,
            _mm_unpacklo_epi16(_mm_loadu_si64(input.quants + at), _mm_loadu_si64(input.quants + at + 8)));
    }
    UNROLL for (int part = 0; part < kParts; ++part) {
      if constexpr (kZero == kHasOffsets) {
        input.channel_sums[part] = int32_t(sum_of(sums[part])) * scale;
      } else {
        input.starts[part] = -kZero * sum_of(sums[part]);
      }
    }
  }
}

// A running sum of products of four weights and four inputs per lane.
template <class Format>
struct Dot {
  static constexpr int kSteps = 8 / Format::kParts;
  Words total;
  Raw narrow = {};

  INLINE void add(Words weights, Words inputs, [[maybe_unused]] int step) {
    // Assembly, because GCC surrounds the intrinsic with copies.
#if defined(__AVX512VNNI__)
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(weights), "v"(inputs));
#elif defined(KERNELS_AVX_VNNI)
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(weights), "x"(inputs));
#else
    // As many steps as cannot overflow are summed in 16 bits.
    constexpr bool kSigned = Format::kLargest == kSignedBytes;
    constexpr int kRun = kSigned ? 1 : 32767 / (2 * 127 * Format::kLargest);
    const Raw pairs = kSigned ? _mm256_maddubs_epi16(_mm256_abs_epi8(Raw(weights)),
                                                     _mm256_sign_epi8(Raw(inputs), Raw(weights)))
                              : _mm256_maddubs_epi16(Raw(weights), Raw(inputs));
    narrow = step % kRun == 0 ? pairs : _mm256_add_epi16(narrow, pairs);
    if ((step + 1) % kRun == 0 || step + 1 == kSteps) {
      total += Words(_mm256_madd_epi16(narrow, _mm256_set1_epi16(1)));
      asm volatile("" : "+x"(total));  // keeps the compiler from regrouping the sums, which spills registers
    } else {
      asm volatile("" : "+x"(narrow));
    }
#endif
  }
};

// Vectors of rows whose decoded slices fit in registers together.
constexpr int kSideBySide = kRegisters / 16;

template <class Format, int kTokens>
INLINE void accumulate(const Slice (&weights)[kSideBySide], const QuantisedInput* x, float* sums,
                       auto before_step) {
  constexpr int kSteps = Dot<Format>::kSteps;
  UNROLL for (int part = 0; part < Format::kParts; ++part) {
    Dot<Format> dots[kTokens][kSideBySide];
    UNROLL for (int t = 0; t < kTokens; ++t) {
      UNROLL for (auto& dot : dots[t]) {
        dot.total = kZeroPoint<Format> > 0 ? splat_word(&x[t].starts[part]) : Words{};
      }
    }
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const int j = part * kSteps + step;
      before_step(j);
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const Words inputs = splat_word(x[t].quants + 4 * j);
        UNROLL for (int v = 0; v < kSideBySide; ++v) dots[t][v].add(weights[v].quants[j], inputs, step);
      }
    }
    UNROLL for (int t = 0; t < kTokens; ++t) {
      UNROLL for (int v = 0; v < kSideBySide; ++v) {
        float* at = sums + t * kGroupRows + v * kLanes;
        Floats sum = load<Floats>(at);
        if constexpr (Format::kZero == kHasOffsets) {
          sum = fma(weights[v].offsets[part], splat(x[t].channel_sums[part]), sum);
        }
        store(at, fma(to_floats(Ints(dots[t][v].total)), weights[v].scales[part] * x[t].scale, sum));
      }
    }
  }
}

// A block of each row of a group.
template <class Format>
struct GroupBlock {
  const std::byte* start;
  size_t gap;

  INLINE Columns<Format> columns(int row) const { return {start + row / kPanelRows * gap, row % kPanelRows}; }
};

template <class Format>
struct Decoder : GroupBlock<Format> {
  INLINE Decoder(GroupBlock<Format> block) : GroupBlock<Format>(block) {}
  INLINE void decode(int row, int slice, Slice& out) const { Format::decode(this->columns(row), slice, out); }
};

// A block of a grid format is split and looked up as a whole. Slice by slice, the chains of dependent
// instructions are too long for the processor to overlap.
template <class Format>
  requires requires { typename Format::Grid; }
struct Decoder<Format> : GroupBlock<Format> {
  static constexpr int kSlices = Format::kValues / kSlice, kVectors = kGroupRows / kLanes;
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
  INLINE void decode(int row, int s, Slice& out) const {
    const GridSlice& slice = slices[row / kLanes][s];
    Format::Grid::expand(runs[row / kLanes][s], slice.signs, out.quants);
    UNROLL for (int part = 0; part < Format::kParts; ++part) out.scales[part] = slice.scales[part];
  }
};

template <class Format, bool kOneToken>
INLINE void multiply_slice(const Decoder<Format>& block, int slice, const QuantisedInput* x, int n_tokens,
                           float* sums) {
  const size_t gap = block.gap;
  constexpr int kSliceBytes = Format::kPanelBytes * kSlice / Format::kValues;
  constexpr int kLines = (kSliceBytes + 63) / 64, kRowsAtOnce = kSideBySide * kLanes;
  // A block's slices are not read in order, so the distance counts from its end.
  const std::byte* ahead = block.start + Format::kPanelBytes + kPrefetchBytes + slice * kSliceBytes;
  if (!kOneToken) prefetch<kSliceBytes>(ahead), prefetch<kSliceBytes>(ahead + gap);
  UNROLL for (int first = 0; first < kGroupRows; first += kRowsAtOnce) {
    Slice weights[kSideBySide];
    UNROLL for (int v = 0; v < kSideBySide; ++v) {
      block.decode(first + v * kLanes, slice, weights[v]);
      if constexpr (kZeroPoint<Format> == 128) {
        UNROLL for (Words& quants : weights[v].quants) quants ^= 0x80808080;
      }
    }
    if constexpr (kOneToken) {
      // Memory is the limit, so requests are spread evenly among the arithmetic.
      accumulate<Format, 1>(weights, x, sums + first, [&](int step) __attribute__((always_inline)) {
        constexpr int kTurns = 8 * kGroupRows / kRowsAtOnce;
        const int turn = first / kRowsAtOnce * 8 + step;
        UNROLL for (int i = 2 * kLines * turn / kTurns; i < 2 * kLines * (turn + 1) / kTurns; ++i) {
          prefetch<64>(ahead + i % 2 * gap + i / 2 * 64);
        }
      });
    } else {
      const auto nothing = [](int) {};
      int t = 0;
      for (; t + 4 <= n_tokens; t += 4)
        accumulate<Format, 4>(weights, x + t, sums + t * kGroupRows + first, nothing);
      for (; t < n_tokens; ++t) accumulate<Format, 1>(weights, x + t, sums + t * kGroupRows + first, nothing);
    }
  }
}

template <class Format, bool kOneToken>
INLINE void multiply_blocks(const std::byte* panel, size_t gap, int n_blocks, const QuantisedInput* x,
                            int n_tokens, float* sums) {
  for (int b = 0; b < n_blocks; ++b, panel += Format::kPanelBytes) {
    const Decoder<Format> block({panel, gap});
    // Unrolled, a large block is faster from the cache but much slower from memory.
    _Pragma("GCC unroll 1") for (int s = 0; s < Format::kValues / kSlice; ++s, x += n_tokens) {
      multiply_slice<Format, kOneToken>(block, s, x, n_tokens, sums);
    }
  }
}

template <class Format>
void multiply_quantised(const std::byte* panel, size_t gap, int n_blocks, const std::byte* input,
                        int n_tokens, float* sums) {
  const auto* x = reinterpret_cast<const QuantisedInput*>(input);
  if (n_tokens == 1) {
    float in_registers[kGroupRows] = {};
    multiply_blocks<Format, true>(panel, gap, n_blocks, x, 1, in_registers);
    std::memcpy(sums, in_registers, sizeof in_registers);
  } else {
    std::memset(sums, 0, n_tokens * kGroupRows * sizeof(float));
    multiply_blocks<Format, false>(panel, gap, n_blocks, x, n_tokens, sums);
  }
}

template <class Format>
constexpr Product kQuantisedProduct = {Format::kValues,
                                       Format::kBytes,
                                       sizeof(QuantisedInput),
                                       pack<Format>,
                                       unpack<Format>,
                                       quantise<kZeroPoint<Format>, Format::kParts, Format::kInterleaved>,
                                       multiply_quantised<Format>};

}  // namespace
}  // namespace framework::kernels
