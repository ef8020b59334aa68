// Compiled once per instruction set, with KERNELS_TABLE and KERNELS_NAME naming the result.
#include "kernels/attention.h"
#include "kernels/float_product.h"
#include "kernels/grid_formats.h"
#include "kernels/k_formats.h"
#include "kernels/quantised_product.h"
#include "kernels/recurrent.h"
#include "kernels/rows.h"
#include "kernels/text_attention.h"

namespace framework::kernels {
namespace {

template <class Format>
const Product* grid_product() {
  Format::Grid::learn();
  return &kQuantisedProduct<Format>;
}

// AMD's processors have two vector adders beside their two multipliers. Intel's have no port to spare.
// Paired inputs keep a scale for each slice. Sharing one over a block would gain them only 3 %, and on real
// weights it makes the divergence that comes from rounding inputs four times as large.
template <class Format, class Paired = Format>
const Product* paired_product() {
#ifdef __AVX512F__
  if (__builtin_cpu_is("amd")) return &kQuantisedProduct<Paired, true>;
#endif
  return &kQuantisedProduct<Format>;
}

const Product* product(ggml_type type, [[maybe_unused]] bool keeps_floats) {
  switch (type) {
      // clang-format off
    case GGML_TYPE_Q1_0: return &kQuantisedProduct<Q1_0>;
    case GGML_TYPE_Q2_0: return &kQuantisedProduct<Q2_0>;
    case GGML_TYPE_Q4_0: return paired_product<Q4_0>();
    case GGML_TYPE_Q4_1: return &kQuantisedProduct<Q4_1>;
    case GGML_TYPE_Q5_0: return &kQuantisedProduct<Q5_0>;
    case GGML_TYPE_Q5_1: return &kQuantisedProduct<Q5_1>;
    case GGML_TYPE_Q8_0: return &kQuantisedProduct<Q8_0>;
    case GGML_TYPE_Q2_K: return &kQuantisedProduct<Q2_K>;
    case GGML_TYPE_Q3_K: return &kQuantisedProduct<Q3_K>;
    case GGML_TYPE_Q4_K: return paired_product<Q4_K, Flat<Q4_K>>();
    case GGML_TYPE_Q5_K: return paired_product<Q5_K, Flat<Q5_K>>();
    case GGML_TYPE_Q6_K: return &kQuantisedProduct<Q6_K>;
    case GGML_TYPE_TQ1_0: return &kQuantisedProduct<TQ1_0>;
    case GGML_TYPE_TQ2_0: return &kQuantisedProduct<TQ2_0>;
    case GGML_TYPE_IQ1_S: return grid_product<IQ1_S>();
    case GGML_TYPE_IQ1_M: return grid_product<IQ1_M>();
    case GGML_TYPE_IQ2_XXS: return grid_product<IQ2_XXS>();
    case GGML_TYPE_IQ2_XS: return grid_product<IQ2_XS>();
    case GGML_TYPE_IQ2_S: return grid_product<IQ2_S>();
    case GGML_TYPE_IQ3_XXS: return grid_product<IQ3_XXS>();
    case GGML_TYPE_IQ3_S: return grid_product<IQ3_S>();
    case GGML_TYPE_IQ4_NL: return &kQuantisedProduct<IQ4_NL>;
    case GGML_TYPE_IQ4_XS: return &kQuantisedProduct<IQ4_XS>;
    case GGML_TYPE_MXFP4: return paired_product<MXFP4>();
    case GGML_TYPE_NVFP4: return &kQuantisedProduct<NVFP4>;
    case GGML_TYPE_F32: return &kFloatProduct<F32>;
    case GGML_TYPE_F16: return &kFloatProduct<F16>;
    // clang-format on
    case GGML_TYPE_BF16:
#ifdef __AVX512F__
      if (!keeps_floats && __builtin_cpu_supports("avx512bf16")) return &kFloatProduct<PairedBF16>;
#endif
      return &kFloatProduct<BF16>;
    default:
      return nullptr;
  }
}

}  // namespace

extern const Kernels KERNELS_TABLE = {KERNELS_NAME, product,  activate,  normalise,  attend,
                                      merge,        convolve, scan_head, attend_text};

}  // namespace framework::kernels
