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
template <int kParts>
struct QuantisedInput {
  int8_t quants[kSlice];
  float scale;
  union {                        // per part:
    int32_t starts[kParts];      // -zero * the sum of the quants, where a format has a zero point
    float channel_sums[kParts];  // where it has offsets
  };
  int32_t paired_start;  // the start, less the inputs' own term
};

// `kMove` is the centre of a paired format, and otherwise 0.
template <int kZero, int kParts, bool kInterleaved, int kMove, int kLargest>
void quantise(const float* x, int64_t width, std::byte* out, size_t stride) {
  constexpr int kVectors = kSlice / kLanes;
  const auto larger = [](Ints a, Ints b) { return max(a, b); };
  const auto add = [](Words a, Words b) {
    return a + b;
  };  // unsigned, because NaN rounds to the least integer
  // As many slices at a time as there are lanes, so that each has one for its scale and its sums.
  for (int64_t left = width / kSlice; left > 0;
       left -= kLanes, x += kLanes * kSlice, out += kLanes * stride) {
    const int count = least(left, kLanes);
    const auto input = [&](int s) -> auto& {
      return *reinterpret_cast<QuantisedInput<kParts>*>(out + s * stride);
    };
    // Magnitudes order as their bits do, with NaN above all, so that it reaches the scale and the results.
    Ints largest[kLanes];
    UNROLL for (int s = 0; s < kLanes; ++s) {
      const float* slice = x + least(s, count - 1) * kSlice;
      largest[s] = load<Ints>(slice) & 0x7fffffff;
      UNROLL for (int v = 1; v < kVectors; ++v) largest[s] =
          larger(largest[s], load<Ints>(slice + v * kLanes) & 0x7fffffff);
    }
    const Floats scales = Floats(reduce_each(largest, larger)) * (1.f / kLargest);
    const Floats inverses = scales > 1e-36f ? 1 / scales : Floats{};

    Words sums[kParts][kLanes], own_terms[kLanes];
    _Pragma("GCC unroll 1") for (int s = 0; s < kLanes; ++s) {
      const int own = least(s, count - 1);
      int8_t* bytes = input(own).quants;
      Words quants[kVectors], parts[kParts] = {};
      UNROLL for (int v = 0; v < kVectors; ++v) {
        quants[v] = Words(nearest(load<Floats>(x + own * kSlice + v * kLanes) * inverses[own]));
        store_bytes(bytes + v * kLanes, Ints(quants[v]));
        parts[v * kParts / kVectors] += quants[v];
      }
      UNROLL for (int at = 0; kInterleaved && at < kSlice; at += 16) {
        store(bytes + at, zip_halves(bytes + at, bytes + at + 8));
      }
      UNROLL for (int part = 0; part < kParts; ++part) sums[part][s] = parts[part];
      if constexpr (kMove > 0) {
        static_assert(kMove == 0 || kVectors == 2);
        const Words terms = quants[0] * (quants[1] - kMove) + quants[1] * (128 - kMove);
        own_terms[s] = lane_numbers() < 4 * kPairs ? terms : Words{};
      }
    }

    Words totals[kParts], paired_starts = {};  // each as a start, or as the bits of a channel sum
    UNROLL for (int part = 0; part < kParts; ++part) {
      const Words sum = reduce_each(sums[part], add);
      totals[part] = kZero == kHasOffsets ? Words(to_floats(Ints(sum)) * scales) : -kZero * sum;
    }
    if constexpr (kMove > 0)
      paired_starts = (kZero == kHasOffsets ? Words{} : totals[0]) - reduce_each(own_terms, add);
    for (int s = 0; s < count; ++s) {
      input(s).scale = scales[s], input(s).paired_start = paired_starts[s];
      UNROLL for (int part = 0; part < kParts; ++part) store(input(s).starts + part, totals[part][s]);
    }
  }
}

}  // namespace
}  // namespace framework::kernels
