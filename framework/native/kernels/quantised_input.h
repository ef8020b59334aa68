// Inputs rounded to 8 bits, with the sums that each kind of product needs of them.
#pragma once

#include "kernels/formats.h"

namespace framework::kernels {
namespace {

// Winograd's trick makes two products with one multiplication and two additions: (x + w')(x' + w) is
// xw + x'w', plus a term of the inputs alone and one of the weights alone. Integers keep it exact. It pays
// where adders would idle beside busy multipliers. Word j of a slice is paired with word j + 4.
constexpr int kPairs = 3;

// Paired weights are moved down by this, and inputs get what that leaves of a byte's range: 112 or more.
template <class Format>
constexpr int kCentre = (Format::kLargest + 1) / 2;

// 32 channels of one token.
template <int kRunsIn>
struct QuantisedInput {
  static constexpr int kRuns = kRunsIn;
  int8_t quants[kSlice];
  float scale;
  union {
    uint32_t starts[kRuns];  // where a format has a zero point: -zero * the sum of each run's quants
    float channel_sum;       // where it has offsets
    uint32_t quant_sums;     // where it has minimums: of this run and the next, a half each
  };
  int32_t paired_start;  // the start, less the inputs' own term
};

// What a product needs of its inputs. Formats that need the same can share them.
struct Rounding {
  int zero;
  int runs;          // in a slice, each with its own sum
  bool has_halves;   // a start is two, for the products that are summed in each half of a word
  bool interleaved;  // as the weights are
  int span;          // the channels that share a scale
  int move;          // the centre of a paired format, and otherwise 0
  int largest;       // of a quant
  int heaviest;      // if not 0, the largest sum of a vector's magnitudes
};

// The largest magnitudes in each lane, as bits. They order as their values do, with NaN above all, so that it
// reaches the scale and the results.
template <Rounding kRounding>
INLINE Ints peaks(const float* x) {
  Ints found = {};
  UNROLL for (int at = 0; at < kRounding.span; at += kLanes) {
    const Ints magnitudes = load<Ints>(x + at) & 0x7fffffff;
    found = max(found, magnitudes);
    if constexpr (kRounding.heaviest > 0)
      found = max(found,
                  Ints(splat(sum_of(Floats(magnitudes)) * (float(kRounding.largest) / kRounding.heaviest))));
  }
  return found;
}

template <Rounding kRounding>
void quantise(const float* x, int64_t width, std::byte* out, size_t stride) {
  constexpr int kVectors = kSlice / kLanes, kRuns = kRounding.runs, kZero = kRounding.zero,
                kMove = kRounding.move;
  constexpr int kShared = kRounding.span / kSlice;
  const auto larger = [](Ints a, Ints b) { return max(a, b); };
  // Unsigned, because on x86 NaN rounds to the least integer.
  const auto add = [](Words a, Words b) { return a + b; };
  // As many slices at a time as there are lanes, so that each has one for its scale and its sums.
  for (int64_t first = 0; first < width / kSlice; first += kLanes) {
    const int count = least(width / kSlice - first, kLanes);
    const auto input = [&](int s) -> auto& {
      return *reinterpret_cast<QuantisedInput<kRuns>*>(out + (first + s) * stride);
    };
    Ints largest[kLanes];
    UNROLL for (int s = 0; s < kLanes; ++s) {
      const int64_t span = (first + least(s, count - 1)) / kShared;
      largest[s] = s % kShared ? largest[s - 1] : peaks<kRounding>(x + span * kRounding.span);
    }
    const Floats scales = Floats(reduce_each(largest, larger)) * (1.f / kRounding.largest);
    const Floats inverses = scales > 1e-36f ? 1 / scales : Floats{};

    Words sums[kRuns][kLanes], own_terms[kLanes];
    _Pragma("GCC unroll 1") for (int s = 0; s < kLanes; ++s) {
      const int own = least(s, count - 1);
      int8_t* bytes = input(own).quants;
      Words quants[kVectors], runs[kRuns] = {};
      UNROLL for (int v = 0; v < kVectors; ++v) {
        quants[v] = Words(nearest(load<Floats>(x + (first + own) * kSlice + v * kLanes) * inverses[own]));
        store_bytes(bytes + v * kLanes, Ints(quants[v]));
        const Ints is_upper = ((lane_numbers() + v * kLanes) & (kRounding.interleaved ? 8 : 2)) != 0;
        runs[v * kRuns / kVectors] +=
            kRounding.has_halves ? (is_upper ? quants[v] << 16 : quants[v]) : quants[v];
      }
      for (int at = 0; kRounding.interleaved && at < kSlice; at += 16) {
        store(bytes + at, zip_halves(bytes + at, bytes + at + 8));
      }
      UNROLL for (int run = 0; run < kRuns; ++run) sums[run][s] = runs[run];
      if constexpr (kMove > 0) {
        static_assert(kMove == 0 || kVectors == 2);
        const Words terms = quants[0] * (quants[1] - kMove) + quants[1] * (128 - kMove);
        own_terms[s] = lane_numbers() < 4 * kPairs ? terms : Words{};
      }
    }

    Words totals[kRuns], paired_starts = {};  // the totals as one of the union's members
    UNROLL for (int run = 0; run < kRuns; ++run) totals[run] = reduce_each(sums[run], add);
    if constexpr (kZero != kHasOffsets) {
      UNROLL for (Words& total : totals) {
        total *= -kZero;
        if constexpr (kRounding.has_halves)
          total += (total & 0x8000) << 1;  // what a negative low half borrowed
      }
    } else if constexpr (kShared == 1) {
      totals[0] = Words(to_floats(Ints(totals[0])) * scales);
    } else {
      totals[0] =
          blend_halves(totals[0], (kRuns == 2 ? totals[kRuns - 1] : swap_neighbours<1>(totals[0])) << 16);
    }
    if constexpr (kMove > 0)
      paired_starts = (kZero == kHasOffsets ? Words{} : totals[0]) - reduce_each(own_terms, add);
    for (int s = 0; s < count; ++s) {
      input(s).scale = scales[s], input(s).paired_start = paired_starts[s];
      UNROLL for (int run = 0; run < kRuns; ++run) input(s).starts[run] = totals[run][s];
    }
  }
}

}  // namespace
}  // namespace framework::kernels
