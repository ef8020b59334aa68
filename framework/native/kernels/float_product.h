// F32, F16 and BF16 weights. Inputs stay in F32, except where the CPU multiplies BF16 itself.
#pragma once

#include "kernels/packing.h"
#include "kernels/tile.h"

namespace framework::kernels {
namespace {

void copy_slices(const float* x, int64_t width, std::byte* out, size_t stride) {
  for (; width >= kSlice; width -= kSlice, x += kSlice, out += stride)
    std::memcpy(out, x, kSlice * sizeof(float));
  if (width == 0) return;
  std::memset(out, 0, kSlice * sizeof(float));
  std::memcpy(out, x, width * sizeof(float));
}

// kDepth is the steps in a slice, each of which takes four bytes of input.
struct F32 : BlockLayout<kSlice, 4 * kSlice> {
  using Element = Single;
  static constexpr int kDepth = kSlice;
  static constexpr auto prepare = copy_slices;
};

struct F16 : BlockLayout<kSlice, 2 * kSlice, kSlice> {
  using Element = Half;
  static constexpr int kDepth = kSlice;
  static constexpr auto prepare = copy_slices;
};

struct BF16 : F16 {
  struct Element : Half {
    static INLINE Floats read(const std::byte* from) { return Floats(as_high_halves(load<Halves>(from))); }
  };
};

#ifdef __AVX512F__
// Chosen only where the CPU has AVX-512 BF16, which compilers use for nothing but these intrinsics.
struct PairedBF16 : BlockLayout<kSlice, 2 * kSlice> {
  struct Element : Single {
    static INLINE Floats step(Floats row, Floats factor, Floats sum) {
      return _mm512_dpbf16_ps(sum, __m512bh(row), __m512bh(factor));
    }
  };
  static constexpr int kDepth = kSlice / 2;

  static void prepare(const float* x, int64_t width, std::byte* out, size_t stride) {
    for (; width > 0; width -= kSlice, x += kSlice, out += stride) {
      const uint32_t present = width >= kSlice ? ~0u : (1u << width) - 1;
      const Floats low = _mm512_maskz_loadu_ps(present, x),
                   high = _mm512_maskz_loadu_ps(present >> 16, x + 16);
      store(out, _mm512_cvtne2ps_pbh(high, low));
    }
  }
};
#endif

template <class Format>
void multiply_floats(const Multiplication& job) {
  using Element = Format::Element;
  constexpr bool kVectorPerPanel = kLanes == kPanelRows;
  const auto* x = reinterpret_cast<const float*>(job.x);
  const size_t gap = job.gap;
  const int n_tokens = job.n_tokens;
  // Storing the sums after every slice would take a tenth of a prompt's time.
  const int at_once = n_tokens > kTileRows || kMultipliesByLane ? 4 : 1;
  Claims claims(job, (job.n_blocks + at_once - 1) / at_once * ((n_tokens + kTileRows - 1) / kTileRows));
  for (int b = 0; b < job.n_blocks; b += at_once) {
    for (int t = 0; t < n_tokens; t += kTileRows) {
      claims.advance();
      for (int first = 0; first < kGroupRows; first += kTileVectors * kLanes) {
        const std::byte* weights = job.panel + b * Format::kPanelBytes + first / kPanelRows * gap;
        multiply_tile<Element, kTileVectors>(
            {.left = x + (int64_t(b) * n_tokens + t) * Format::kDepth,
             .left_stride = Format::kDepth,
             .right = weights,
             .right_stride = kPanelRows * Element::kBytes,
             .vector_gap = kVectorPerPanel ? gap : kLanes * Element::kBytes,
             .depth = Format::kDepth,
             .out = job.sums + t * kGroupRows + first,
             .out_stride = kGroupRows,
             .add = b > 0,
             .upcoming = weights + (at_once > 1 ? at_once * Format::kPanelBytes : kPrefetchBytes),
             .upcoming_stride = kPanelRows * Element::kBytes,
             .n_slices = int(least(at_once, job.n_blocks - b)),
             .slice_stride = n_tokens * Format::kDepth},
            least(kTileRows, n_tokens - t));
      }
    }
  }
}

template <class Format>
constexpr Product kFloatProduct = {kSlice,         Format::kBytes,  4 * Format::kDepth,     pack<Format>,
                                   unpack<Format>, Format::prepare, multiply_floats<Format>};

}  // namespace
}  // namespace framework::kernels
