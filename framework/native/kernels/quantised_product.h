// Quantised weights times 8-bit inputs, for any format and any number of tokens.
//
// A slice of weights is decoded into registers once and then meets every token, so decoding costs next to
// nothing for a prompt, and the same loop streams weights from memory for a single token.
#pragma once

#include "kernels/decoders.h"
#include "kernels/dot.h"
#include "kernels/quantised_input.h"

namespace framework::kernels {
namespace {

// Where there is no zero point, only the sum of each part is needed.
template <class Format>
using Input = QuantisedInput<Dot<Format>::kZero == kHasOffsets ? Format::kParts : Dot<Format>::kRuns>;

// Vectors of rows whose decoded slices fit in registers together.
constexpr int kHeldVectors = kRegisters / 16;
// Tokens that meet them in each turn of the loop.
constexpr int kHeldTokens = kHeldVectors == 1 ? 3 : 2;

// One slice of some vectors of rows, decoded as it is used.
template <class Format, int kVectors>
struct StreamedRows {
  static constexpr int kSideBySide = kVectors;
  static constexpr bool kComplements = false;
  const Decoder<Format>& block;
  int first, slice;

  INLINE Words quants(int v, int j) const {
    return block.quants(first + v * kLanes, slice, j) ^ (Dot<Format>::kZero == 128 ? 0x80808080 : 0);
  }
  INLINE ScalesOf<Format> scales(int v) const {
    if constexpr (Nested<Format>) {
      Factors found = {};
      UNROLL for (int part = 0; part < Format::kParts; ++part) {
        found.scales[part] = Dot<Format>::factor(block.scales(first + v * kLanes, slice).scales[part]);
      }
      return found;
    } else {
      return block.scales(first + v * kLanes, slice);
    }
  }
};

// The same, decoded once for many tokens.
template <class Format, bool kPaired>
struct HeldRows {
  static constexpr int kSideBySide = kHeldVectors;
  // AVX2 multiplies a weight's magnitude, so its sign must move to the input. Complementing is quicker than
  // negating, and is off by 1, which leaves a term of the weights alone.
  static constexpr bool kComplements = kSumsInHalves && Dot<Format>::kIsSigned;
  Words words[kSideBySide][8];
  ScalesOf<Format> factors[kSideBySide];
  Words own_terms[kSideBySide];     // of Winograd's trick, or of complemented inputs
  Words negatives[kSideBySide][8];  // if so, all ones in each byte whose weight is negative

  INLINE HeldRows(StreamedRows<Format, kSideBySide> rows) {
    UNROLL for (int v = 0; v < kSideBySide; ++v) {
      UNROLL for (int j = 0; j < 8; ++j) words[v][j] = rows.quants(v, j);
      factors[v] = rows.scales(v);
      if constexpr (kPaired) {
        Dot<Format> own;
        UNROLL for (int j = 0; j < kPairs; ++j) {
          words[v][j] = add_bytes(words[v][j], Words{} + uint8_t(-kCentre<Format>) * 0x01010101u);
          words[v][j + 4] += (128 - kCentre<Format>)*0x01010101u;
          own.add(words[v][j + 4], words[v][j]);
        }
        own_terms[v] = own.total;
      } else if constexpr (kComplements) {
        Words own = {};
        UNROLL for (int j = 0; j < 8; ++j) {
          const auto magnitudes = byte_magnitudes(rows.quants(v, j));
          negatives[v][j] = Words(SignedQuads(words[v][j]) < 0);
          words[v][j] = magnitudes;
          own = add_products_in_halves(own, magnitudes, negatives[v][j]);
        }
        own_terms[v] = add_half_products(Words{}, own, Words{} + 0x10001);
      }
    }
  }

  INLINE Words quants(int v, int j) const { return words[v][j]; }
  INLINE const auto& scales(int v) const { return factors[v]; }
};

// Adds the rows' products with `kTokens` inputs to their sums, which for a nested format are the block's
// integers. `before_step` is called with 0 to 7.
template <class Format, int kTokens, bool kPaired, class Rows>
INLINE void accumulate(const Rows& rows, const Input<Format>* x, float* sums, auto before_step) {
  constexpr int kRuns = Dot<Format>::kRuns, kSteps = 8 / kRuns, kSideBySide = Rows::kSideBySide;
  const auto each = [](auto visit) INLINED {
    UNROLL for (int v = 0; v < kSideBySide; ++v) { UNROLL for (int t = 0; t < kTokens; ++t) visit(t, v); }
  };
  Words totals[kTokens][kSideBySide] = {};
  if constexpr (Nested<Format>)
    each([&](int t, int v) INLINED { totals[t][v] = load<Words>(sums + t * kGroupRows + v * kLanes); });
  UNROLL for (int run = 0; run < kRuns; ++run) {
    Dot<Format> dots[kTokens][kSideBySide];
    each([&](int t, int v) INLINED {
      if constexpr (kPaired) {
        dots[t][v].total = splat_word(&x[t].paired_start) - rows.own_terms[v];
      } else if constexpr (Rows::kComplements) {
        dots[t][v].total = -rows.own_terms[v];
      } else if constexpr (Dot<Format>::kZero > 0) {
        dots[t][v].total = splat_word(&x[t].starts[run]);
      }
    });
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const int j = run * kSteps + step;
      const bool is_paired = kPaired && j % 4 < kPairs;
      before_step(j);
      if (is_paired && j >= 4) continue;
      Words weights[kSideBySide];
      UNROLL for (int v = 0; v < kSideBySide; ++v) weights[v] = rows.quants(v, j);
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const auto inputs = input_word(x[t].quants, j);
        UNROLL for (int v = 0; v < kSideBySide; ++v) {
          if constexpr (Rows::kComplements) {
            Words& total = dots[t][v].total;
            total = add_magnitude_products(total, weights[v], inputs ^ rows.negatives[v][j]);
          } else if (is_paired) {
            const Words partners = splat_word(x[t].quants + 4 * (j + 4));
            dots[t][v].add(add_bytes(inputs, rows.quants(v, j + 4)), add_bytes(partners, weights[v]));
          } else {
            dots[t][v].add(weights[v], inputs);
          }
        }
      }
    }
    each([&](int t, int v) INLINED {
      const auto& factors = rows.scales(v);
      const auto scale = factors.scales[run * Format::kParts / kRuns];
      float* at = sums + t * kGroupRows + v * kLanes;
      Words& total = totals[t][v];
      if constexpr (Nested<Format>) {
        total = dots[t][v].added_to(total, scale);
        if (run + 1 == kRuns) store(at, total);
      } else {
        total = dots[t][v].added_to(total);
        if (run + 1 < kRuns && Format::kParts == 1) return;
        Floats sum = load<Floats>(at);
        if constexpr (Format::kZero == kHasOffsets) sum = fma(factors.offset, splat(x[t].channel_sum), sum);
        store(at, fma(to_floats(Ints(total)), scale * x[t].scale, sum));
        total = Words{};
      }
    });
  }
}

// Scales a nested block's `totals` into `sums`, and clears them. `x` is the block's first slice.
template <class Format>
INLINE void finish_block(GroupBlock<Format> block, const Input<Format>* x, int n_tokens, float* totals,
                         float* sums) {
  constexpr int kMinimums = Format::kZero == kHasOffsets ? 4 * Format::kParts : 0;
  UNROLL for (int first = 0; first < kGroupRows; first += 2 * kLanes) {
    Floats units[2], minimum_units[2];
    Words minimums[2][8];
    UNROLL for (int v = 0; v < 2; ++v) {
      const Columns<Format> columns = block.columns(first + v * kLanes);
      units[v] = Format::unit(columns);
      if constexpr (kMinimums > 0) {
        minimum_units[v] = -columns.half(1);
        UNROLL for (int i = 0; i < kMinimums; ++i) minimums[v][i] = Format::minimums(columns, i);
      }
    }
    for (int t = 0; t < n_tokens; ++t) {
      UNROLL for (int v = 0; v < 2; ++v) {
        const int at = t * kGroupRows + first + v * kLanes;
        Floats sum = to_floats(load<Ints>(totals + at)) * units[v];
        store(totals + at, Words{});
        if constexpr (kMinimums > 0) {
          Words offsets = {};
          UNROLL for (int i = 0; i < kMinimums; ++i) {
            offsets = add_half_products(offsets, minimums[v][i],
                                        splat_word(&x[i * 8 / kMinimums * n_tokens + t].quant_sums));
          }
          sum = fma(to_floats(Ints(offsets)), minimum_units[v], sum);
        }
        store(sums + at, fma(sum, splat(x[7 * n_tokens + t].scale), load<Floats>(sums + at)));
      }
    }
  }
}

constexpr int kManyTokens = 0;  // as kTokens

template <class Format, int kTokens, bool kPaired>
INLINE void multiply_slice(const Decoder<Format>& block, int slice, const Input<Format>* x, int n_tokens,
                           float* sums) {
  constexpr int kStreamedVectors = kTokens == 1 ? kGroupRows / kLanes : most(2, kPanelRows / kLanes);
  constexpr int kVectors = kTokens == kManyTokens ? kHeldVectors : kStreamedVectors;
  constexpr int kRows = kVectors * kLanes, kStreams = kRows > kPanelRows ? 2 : 1;
  constexpr int kSliceBytes = Format::kPanelBytes * kSlice / Format::kValues;  // of a panel's slice
  constexpr int kLines = kStreams * ((kSliceBytes * kRows / kStreams / kPanelRows + 63) / 64);
  // A block's scales may lie at its end, so the distance counts from there. One token needs less of a lead.
  constexpr int kDistance = kTokens == 1 ? most(kPrefetchBytes, Format::kPanelBytes + kPrefetchBytes / 2)
                                         : Format::kPanelBytes + kPrefetchBytes;
  _Pragma("GCC unroll 1") for (int first = 0; first < kGroupRows; first += kRows) {
    if constexpr (kRows < kGroupRows)
      asm volatile("" : "+r"(x));  // or all inputs are loaded first, and spilled
    const std::byte* ahead = block.columns(first).block + kDistance + slice * kSliceBytes +
                             first % kPanelRows * kSliceBytes / kPanelRows;
    // Where memory is the limit, it idles after a burst of requests, so they are spread among the arithmetic.
    const auto fetch = [&](int step) INLINED {
      UNROLL for (int i = kLines * step / 8; i < kLines * (step + 1) / 8; ++i) {
        prefetch<64>(ahead + i % kStreams * block.gap + i / kStreams * 64);
      }
    };
    const StreamedRows<Format, kVectors> streamed = {block, first, slice};
    if constexpr (kTokens != kManyTokens) {
      accumulate<Format, kTokens, false>(streamed, x, sums + first, fetch);
    } else {
      const HeldRows<Format, kPaired> rows(streamed);
      const auto nothing = [](int) {};
      accumulate<Format, kHeldTokens, kPaired>(rows, x, sums + first, fetch);
      int t = kHeldTokens;
      _Pragma("GCC unroll 1") for (; t + kHeldTokens <= n_tokens; t += kHeldTokens) {
        accumulate<Format, kHeldTokens, kPaired>(rows, x + t, sums + t * kGroupRows + first, nothing);
      }
      _Pragma("GCC unroll 1") for (; t < n_tokens; ++t)
          accumulate<Format, 1, kPaired>(rows, x + t, sums + t * kGroupRows + first, nothing);
    }
  }
}

template <class Format, int kTokens, bool kPaired>
INLINE void multiply_blocks(const Multiplication& job, float* sums) {
  constexpr int kSlices = GroupBlock<Format>::kSlices;
  const int n_tokens = kTokens == kManyTokens ? job.n_tokens : kTokens;
  const auto* x = reinterpret_cast<const Input<Format>*>(job.x);
  Claims claims(job, kTokens == kManyTokens ? job.n_blocks * kSlices : 1);
  if (kTokens != kManyTokens) claims.advance();
  alignas(64) float totals[(kTokens == kManyTokens ? kTileTokens : kTokens) * kGroupRows];
  if constexpr (Nested<Format>) std::memset(totals, 0, n_tokens * kGroupRows * sizeof(float));
  const std::byte* const end = job.panel + size_t(job.n_blocks) * Format::kPanelBytes;
  for (GroupBlock<Format> at = {job.panel, job.gap}; at.start < end; at.start += Format::kPanelBytes) {
    const Decoder<Format> block(at);
    // Unrolled, a large block is faster from the cache but much slower from memory.
    _Pragma("GCC unroll 1") for (int s = 0; s < kSlices; ++s, x += n_tokens) {
      if (kTokens == kManyTokens) claims.advance();
      multiply_slice<Format, kTokens, kPaired>(block, s, x, n_tokens, Nested<Format> ? totals : sums);
    }
    if constexpr (Nested<Format>) finish_block(at, x - kSlices * n_tokens, n_tokens, totals, sums);
  }
}

// The sums of a few tokens stay in registers, and each word of weights is used as soon as it is decoded.
template <class Format, int kTokens>
void multiply_few(const Multiplication& job) {
  alignas(64) float sums[kTokens * kGroupRows] = {};
  multiply_blocks<Format, kTokens, false>(job, sums);
  std::memcpy(job.sums, sums, sizeof sums);
}

template <class Format, bool kPaired>
void multiply_quantised(const Multiplication& job) {
  switch (job.n_tokens) {
      // clang-format off
    case 1: return multiply_few<Format, 1>(job);
    case 2: return multiply_few<Format, 2>(job);
    case 3: return multiply_few<Format, 3>(job);
    case 4: return multiply_few<Format, 4>(job);
      // clang-format on
  }
  std::memset(job.sums, 0, job.n_tokens * kGroupRows * sizeof(float));
  multiply_blocks<Format, kManyTokens, kPaired>(job, job.sums);
}

template <class Format, bool kPaired>
constexpr Rounding kRoundingFor = {.zero = Dot<Format>::kZero,
                                   .runs = Input<Format>::kRuns,
                                   .has_halves = Dot<Format>::kInHalves && Dot<Format>::kZero > 0,
                                   .interleaved = Format::kInterleaved,
                                   .span = Nested<Format> ? Format::kValues : kSlice,
                                   .move = kPaired ? kCentre<Format> : 0,
                                   .largest = kPaired ? 127 - (Format::kLargest - kCentre<Format>) : 127,
                                   .heaviest = Dot<Format>::kHeaviest};

template <class Format, bool kPaired = false>
constexpr Product kQuantisedProduct = {Format::kValues,
                                       Format::kBytes,
                                       sizeof(Input<Format>),
                                       pack<Format>,
                                       unpack<Format>,
                                       quantise<kRoundingFor<Format, kPaired>>,
                                       multiply_quantised<Format, kPaired>};

}  // namespace
}  // namespace framework::kernels
