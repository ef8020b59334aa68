// Rows to and from ggml's types, by ggml's own routines, on several threads.
#include "python/arrays.h"
#include "runtime/weights.h"

namespace framework {
namespace {

// The number of rows, after checking that both buffers hold the same ones.
int64_t count_rows(int type, int64_t width, size_t n_bytes, size_t n_values) {
  const int64_t block = type >= 0 && type < GGML_TYPE_COUNT ? ggml_blck_size(ggml_type(type)) : 0;
  if (block == 0 || width <= 0 || width % block != 0 || n_values % width != 0 ||
      n_bytes != n_values / width * ggml_row_size(ggml_type(type), width)) {
    throw Error("these rows do not fit tensor type " + std::to_string(type));
  }
  return n_values / width;
}

void dequantise_rows(int type, int64_t width, const Array<const uint8_t>& data, const Array<float>& out,
                     int threads) {
  const int64_t n_rows = count_rows(type, width, data.size(), out.size());
  Workers(threads).run_chunked(0, n_rows, width, [&](int64_t row) {
    dequantise(ggml_type(type), data.data() + row * (data.size() / n_rows), width, out.data() + row * width);
  });
}

void quantise_rows(int type, int64_t width, const Array<const float>& values, const Array<uint8_t>& out,
                   int threads) {
  const int64_t n_rows = count_rows(type, width, out.size(), values.size());
  if (!ggml_get_type_traits_cpu(ggml_type(type))->vec_dot || type == GGML_TYPE_Q8_1 ||
      ggml_quantize_requires_imatrix(ggml_type(type))) {
    throw Error(std::string("cannot quantise to ") + ggml_type_name(ggml_type(type)));
  }
  Workers(threads).run_chunked(0, n_rows, width, [&](int64_t row) {
    ggml_quantize_chunk(ggml_type(type), values.data(), out.data(), row * width, 1, width, nullptr);
  });
}

}  // namespace

void bind_quantisation(nb::module_& module) {
  module.def("dequantise", dequantise_rows, ReleaseGil());
  module.def("quantise", quantise_rows, ReleaseGil());
}

}  // namespace framework
