// Quantised weights times 8-bit inputs, for any format and any number of tokens.
//
// A slice of weights is decoded into registers once and then meets every token, so decoding costs next to
// nothing for a prompt, and the same loop streams weights from memory for a single token.
#pragma once

#include "kernels/decoders.h"
#include "kernels/quantised_input.h"

namespace framework::kernels {
namespace {

#if defined(__AVX512VNNI__) || defined(KERNELS_AVX_VNNI)
constexpr bool kHasVnni = true;
#else
constexpr bool kHasVnni = false;
#endif

template <class Format>
using Input = QuantisedInput<Format::kParts>;

// VNNI multiplies unsigned weights, so signed ones are moved up by 128.
template <class Format>
constexpr int kZeroPoint = Format::kLargest == kSignedBytes && kHasVnni ? 128 : Format::kZero;

// A running sum of products of four weights and four inputs per lane.
#ifdef __aarch64__
template <class Format>
struct Dot {
  static constexpr int kSteps = 8 / Format::kParts;
  Words total;

  INLINE void add(Words weights, InputWord inputs, int) { total = add_products(total, weights, inputs); }
};
#else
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
#endif

// Vectors of rows whose decoded slices fit in registers together.
constexpr int kHeldVectors = kRegisters / 16;

// One slice of some vectors of rows, decoded as it is used.
template <class Format, int kVectors>
struct StreamedRows {
  static constexpr int kSideBySide = kVectors;
  const Decoder<Format>& block;
  int first, slice;

  INLINE Words quants(int v, int j) const {
    return block.quants(first + v * kLanes, slice, j) ^ (kZeroPoint<Format> == 128 ? 0x80808080 : 0);
  }
  INLINE decltype(auto) scales(int v) const { return block.scales(first + v * kLanes, slice); }
};

// The same, decoded once for many tokens.
template <class Format, bool kPaired>
struct HeldRows {
  static constexpr int kSideBySide = kHeldVectors;
  Words words[kSideBySide][8];
  Scales factors[kSideBySide];
  Words own_terms[kSideBySide];  // of Winograd's trick

  INLINE HeldRows(StreamedRows<Format, kSideBySide> rows) {
    UNROLL for (int v = 0; v < kSideBySide; ++v) {
      UNROLL for (int j = 0; j < 8; ++j) words[v][j] = rows.quants(v, j);
      const Scales& found = rows.scales(v);
      UNROLL for (int part = 0; part < Format::kParts; ++part) {
        factors[v].scales[part] = found.scales[part];
        if constexpr (Format::kZero == kHasOffsets) factors[v].offsets[part] = found.offsets[part];
      }
      if constexpr (kPaired) {
        Dot<Format> own = {};
        UNROLL for (int j = 0; j < kPairs; ++j) {
          words[v][j] = add_bytes(words[v][j], Words{} + uint8_t(-kCentre<Format>) * 0x01010101u);
          words[v][j + 4] += (128 - kCentre<Format>)*0x01010101u;
          own.add(words[v][j + 4], words[v][j], j);
        }
        own_terms[v] = own.total;
      }
    }
  }

  INLINE Words quants(int v, int j) const { return words[v][j]; }
  INLINE const Scales& scales(int v) const { return factors[v]; }
};

// Adds the rows' products with `kTokens` inputs to their sums. `before_step` is called with 0 to 7.
template <class Format, int kTokens, bool kPaired, class Rows>
INLINE void accumulate(const Rows& rows, const Input<Format>* x, float* sums, auto before_step) {
  constexpr int kSteps = Dot<Format>::kSteps, kSideBySide = Rows::kSideBySide;
  UNROLL for (int part = 0; part < Format::kParts; ++part) {
    Dot<Format> dots[kTokens][kSideBySide];
    UNROLL for (int t = 0; t < kTokens; ++t) {
      UNROLL for (int v = 0; v < kSideBySide; ++v) {
        if constexpr (kPaired) {
          dots[t][v].total = splat_word(&x[t].paired_start) - rows.own_terms[v];
        } else {
          dots[t][v].total = kZeroPoint<Format> > 0 ? splat_word(&x[t].starts[part]) : Words{};
        }
      }
    }
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const int j = part * kSteps + step;
      const bool is_paired = kPaired && j % 4 < kPairs;
      before_step(j);
      if (is_paired && j >= 4) continue;
      Words weights[kSideBySide];
      UNROLL for (int v = 0; v < kSideBySide; ++v) weights[v] = rows.quants(v, j);
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const auto inputs = input_word(x[t].quants, j);
        UNROLL for (int v = 0; v < kSideBySide; ++v) {
          if (is_paired) {
            const Words partners = splat_word(x[t].quants + 4 * (j + 4));
            dots[t][v].add(add_bytes(inputs, rows.quants(v, j + 4)), add_bytes(partners, weights[v]), step);
          } else {
            dots[t][v].add(weights[v], inputs, step);
          }
        }
      }
    }
    UNROLL for (int v = 0; v < kSideBySide; ++v) {
      const Scales& factors = rows.scales(v);
      UNROLL for (int t = 0; t < kTokens; ++t) {
        float* at = sums + t * kGroupRows + v * kLanes;
        Floats sum = load<Floats>(at);
        if constexpr (Format::kZero == kHasOffsets) {
          sum = fma(factors.offsets[part], splat(x[t].channel_sums[part]), sum);
        }
        store(at, fma(to_floats(Ints(dots[t][v].total)), factors.scales[part] * x[t].scale, sum));
      }
    }
  }
}

constexpr int kManyTokens = 0;  // as kTokens

template <class Format, int kTokens, bool kPaired>
INLINE void multiply_slice(const Decoder<Format>& block, int slice, const Input<Format>* x, int n_tokens,
                           float* sums) {
  constexpr int kVectors = kTokens == kManyTokens ? kHeldVectors : kTokens == 1 ? kGroupRows / kLanes : 2;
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
      accumulate<Format, 2, kPaired>(rows, x, sums + first, fetch);
      int t = 2;
      _Pragma("GCC unroll 1") for (; t + 2 <= n_tokens; t += 2) {
        accumulate<Format, 2, kPaired>(rows, x + t, sums + t * kGroupRows + first, nothing);
      }
      if (t < n_tokens) accumulate<Format, 1, kPaired>(rows, x + t, sums + t * kGroupRows + first, nothing);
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
  const std::byte* const end = job.panel + size_t(job.n_blocks) * Format::kPanelBytes;
  for (GroupBlock<Format> at = {job.panel, job.gap}; at.start < end; at.start += Format::kPanelBytes) {
    const Decoder<Format> block(at);
    // Unrolled, a large block is faster from the cache but much slower from memory.
    _Pragma("GCC unroll 1") for (int s = 0; s < kSlices; ++s, x += n_tokens) {
      if (kTokens == kManyTokens) claims.advance();
      multiply_slice<Format, kTokens, kPaired>(block, s, x, n_tokens, sums);
    }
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

template <class Format, bool kPaired = false>
constexpr Product kQuantisedProduct = {Format::kValues,
                                       Format::kBytes,
                                       sizeof(Input<Format>),
                                       pack<Format>,
                                       unpack<Format>,
                                       quantise < kZeroPoint<Format>,
                                       Format::kParts,
                                       Format::kInterleaved,
                                       kPaired ? kCentre<Format> : 0,
                                       kPaired ? 127 - (Format::kLargest - kCentre<Format>) : 127 >,
                                       multiply_quantised<Format, kPaired>};

}  // namespace
}  // namespace framework::kernels
