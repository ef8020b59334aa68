// Rows to and from ggml's types, on several threads.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

#include "framework/simd.h"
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

// The same bytes as ggml's quantiser, which calls `roundf` for each value. Where a scale is too small to
// invert, that one is undefined and this writes zeros.
FRAMEWORK_KERNEL void round_to_q8_0(const float* x, int64_t width, uint8_t* out) {
  constexpr int kValues = 32, kBytes = sizeof(ggml_fp16_t) + kValues;
  constexpr float kUnderHalf = 0x1.fffffep-2f;  // a whole half would round this very value up
  for (const float* end = x + width; x < end; x += kValues, out += kBytes) {
    int32_t largest = 0;  // magnitudes order as their bits do
    for (int i = 0; i < kValues; ++i) largest = std::max(largest, std::bit_cast<int32_t>(x[i]) & INT32_MAX);
    const float scale = std::bit_cast<float>(largest) / 127, inverse = std::isinf(1 / scale) ? 0 : 1 / scale;
    int8_t quants[kValues];
    for (int i = 0; i < kValues; ++i) quants[i] = int(x[i] * inverse + std::copysign(kUnderHalf, x[i]));
    const ggml_fp16_t half = ggml_fp32_to_fp16(scale);
    std::memcpy(out, &half, sizeof half), std::memcpy(out + sizeof half, quants, kValues);
  }
}

void quantise_rows(int type, int64_t width, const Array<const float>& values, const Array<uint8_t>& out,
                   int threads) {
  const int64_t n_rows = count_rows(type, width, out.size(), values.size());
  if (!ggml_get_type_traits_cpu(ggml_type(type))->vec_dot || type == GGML_TYPE_Q8_1 ||
      ggml_quantize_requires_imatrix(ggml_type(type))) {
    throw Error(std::string("cannot quantise to ") + ggml_type_name(ggml_type(type)));
  }
  Workers(threads).run_chunked(0, n_rows, width, [&](int64_t row) {
    if (type == GGML_TYPE_Q8_0)
      return round_to_q8_0(values.data() + row * width, width, out.data() + row * (out.size() / n_rows));
    ggml_quantize_chunk(ggml_type(type), values.data(), out.data(), row * width, 1, width, nullptr);
  });
}

// Bytes that stand for `levels` become F16. Each row has a scale for every `group` columns. False if a result
// is not finite.
bool expand_bytes(const Array<const uint8_t>& data, const Array<const float>& levels,
                  const Array<const float>& scales, int64_t width, int64_t group, const Array<uint8_t>& out,
                  int threads) {
  const int64_t n_rows = count_rows(GGML_TYPE_F16, width, out.size(), data.size());
  if (levels.size() != 256 || group <= 0 || int64_t(scales.size()) != n_rows * ceil_div(width, group))
    throw Error("these scales do not fit their rows");
  const int64_t n_groups = ceil_div(width, group);
  std::atomic<bool> are_finite = true;
  Workers(threads).run_chunked(0, n_rows, width, [&, level = levels.data()](int64_t row) {
    constexpr int64_t kRun = 128;
    for (int64_t first = 0, count; first < width; first += count) {
      count = std::min({kRun, width - first, group - first % group});
      const float scale = scales.data()[row * n_groups + first / group];
      const uint8_t* codes = data.data() + row * width + first;
      auto* halves = reinterpret_cast<ggml_fp16_t*>(out.data()) + row * width + first;
      float values[kRun];
      for (int64_t i = 0; i < count; ++i) values[i] = level[codes[i]] * scale;
      ggml_cpu_fp32_to_fp16(values, halves, count);
      int overflows = 0;
      for (int64_t i = 0; i < count; ++i) overflows |= (halves[i] & 0x7c00) == 0x7c00;
      if (overflows) are_finite = false;
    }
  });
  return are_finite;
}

// From four-bit floats in order, with a byte of scale for each run of them, to ggml's blocks. Those hold
// their scales first, and the two halves of a run in the low and high nibbles.
template <int kRuns, int kRunBytes>
void gather_block(const uint8_t* nibbles, const uint8_t* scales, uint8_t* block) {
  block = std::copy_n(scales, kRuns, block);
  for (int run = 0; run < kRuns; ++run, nibbles += kRunBytes, block += kRunBytes) {
    for (int i = 0; i < kRunBytes / 2; ++i) {
      const uint8_t low = nibbles[i], high = nibbles[i + kRunBytes / 2];
      block[2 * i] = (low & 0x0f) | high << 4;
      block[2 * i + 1] = low >> 4 | (high & 0xf0);
    }
  }
}

void gather_blocks(int type, const Array<const uint8_t>& nibbles, const Array<const uint8_t>& scales,
                   const Array<uint8_t>& out, int threads) {
  if (type != GGML_TYPE_MXFP4 && type != GGML_TYPE_NVFP4) throw Error("that is no type of four-bit floats");
  const int64_t n_values = ggml_blck_size(ggml_type(type)), size = ggml_type_size(ggml_type(type));
  const int64_t n_blocks = count_rows(type, n_values, out.size(), 2 * nibbles.size()),
                n_scales = size - n_values / 2;
  if (int64_t(scales.size()) != n_blocks * n_scales) throw Error("these scales do not fit their rows");
  const auto gather = type == GGML_TYPE_MXFP4 ? gather_block<1, 16> : gather_block<4, 8>;
  Workers(threads).run_chunked(0, n_blocks, n_values, [&](int64_t block) {
    gather(nibbles.data() + block * n_values / 2, scales.data() + block * n_scales,
           out.data() + block * size);
  });
}

}  // namespace

void bind_quantisation(nb::module_& module) {
  module.def("dequantise", dequantise_rows, ReleaseGil());
  module.def("quantise", quantise_rows, ReleaseGil());
  module.def("expand_bytes", expand_bytes, ReleaseGil());
  module.def("gather_blocks", gather_blocks, ReleaseGil());
}

}  // namespace framework
