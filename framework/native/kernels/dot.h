// A running sum of products of four weights and four inputs in each lane.
#pragma once

#include "kernels/formats.h"

namespace framework::kernels {
namespace {

template <class Format>
struct Dot {
  static constexpr bool kIsSigned = Format::kLargest == kSignedBytes;
  static constexpr int kZero = kIsSigned && !kTakesSignedWeights ? 128 : Format::kZero;

  // Without a dot-product instruction, small weights are summed in the halves of each word. The sums start
  // from the zero point's share, so only weights less that point have to fit: 16 of them in a half if they
  // reach 16, and otherwise 8, in two runs. Past 32 even those fit only if their inputs are not all large.
  static constexpr bool kInHalves = kSumsInHalves && !kIsSigned;
  static constexpr int kReach = most(Format::kLargest - most(kZero, 0), kZero);
  static constexpr int kRuns = kInHalves && kReach > 16 ? 2 : Format::kParts;
  // The most that the magnitudes of a half's 8 inputs may sum to before rounding, or 0 for no limit.
  static constexpr int kHeaviest = kInHalves && kReach > 32 ? (32767 / kReach - 4) / 8 * 8 : 0;
  static_assert(kHeaviest == 0 || Format::kInterleaved, "a half's inputs are neighbours");

  Words total = {};

  INLINE void add(Words weights, auto inputs) {
    if constexpr (kInHalves) {
      total = add_products_in_halves(total, weights, inputs);
    } else {
      total = add_products(total, weights, inputs);
    }
  }

  // A scale in the form that `added_to` takes. Widening the halves multiplies them anyway.
  static INLINE Ints factor(Ints scale) {
    return kInHalves ? Ints(blend_halves(Words(scale), Words(scale) << 16)) : scale;
  }

  INLINE Words added_to(Words sum, Ints factor = Ints{} + (kInHalves ? 0x10001 : 1)) const {
    return kInHalves ? add_half_products(sum, total, Words(factor)) : sum + total * Words(factor);
  }
};

}  // namespace
}  // namespace framework::kernels
