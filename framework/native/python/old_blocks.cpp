// The quantised blocks of 2023, rewritten as today's or expanded to floats.
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstring>

#include "python/arrays.h"
#include "runtime/workers.h"

namespace framework {
namespace {

constexpr int64_t kBatch = 64;  // blocks whose scales are rounded in one call

// Old files have no alignment.
template <class T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Byte j held values 2j and 2j + 1. It now holds values j and j + 16.
inline void split_nibbles(const uint8_t* __restrict from, uint8_t* __restrict to) {
  using Bytes = uint8_t __attribute__((vector_size(8)));
  const Bytes low = load<Bytes>(from), high = load<Bytes>(from + 8);
  const Bytes even = (low & 15) | (high << 4), odd = (low >> 4) | (high & 0xF0);
  using Pairs = uint16_t __attribute__((vector_size(16)));
  const Pairs both = __builtin_convertvector(even, Pairs) | (__builtin_convertvector(odd, Pairs) << 8);
  std::memcpy(to, &both, sizeof both);
}

// A block is kWide f32 fields (scale, minimum), kKept bytes that never changed, and kNibbles bytes of
// nibbles.
template <int kWide, int kKept, int kNibbles>
struct Block {
  static constexpr int kRest = kKept + kNibbles, kOldSize = 4 * kWide + kRest, kNewSize = 2 * kWide + kRest;

  static void renew_row(const uint8_t* row, uint8_t* out, int64_t n_blocks, bool adjacent, bool planar) {
    // A planar row has all its minimums, then all its scales, then all its nibbles.
    const uint8_t* scales = planar ? row + 4 * (kWide - 1) * n_blocks : row;
    const uint8_t* rests = row + 4 * kWide * (planar ? n_blocks : 1);
    const int64_t next_field = planar ? -4 * n_blocks : 4;
    const int64_t scale_step = planar ? 4 : kOldSize, rest_step = planar ? kRest : kOldSize;
    for (int64_t first = 0; first < n_blocks; first += kBatch) {
      const int64_t count = std::min(kBatch, n_blocks - first);
      float wide[2 * kBatch];
      ggml_fp16_t narrow[2 * kBatch];
      if constexpr (kWide > 0) {
        for (int64_t i = 0; i < count * kWide; ++i) {
          wide[i] = load<float>(scales + (first + i / kWide) * scale_step + i % kWide * next_field);
        }
        ggml_cpu_fp32_to_fp16(wide, narrow, count * kWide);
      }
      for (int64_t i = 0; i < count; ++i, out += kNewSize) {
        const uint8_t* rest = rests + (first + i) * rest_step;
        std::copy_n(reinterpret_cast<const uint8_t*>(narrow + i * kWide), 2 * kWide, out);
        if (kNibbles && adjacent) {
          std::copy_n(rest, kKept, out + 2 * kWide);
          split_nibbles(rest + kKept, out + 2 * kWide + kKept);
        } else {
          std::memcpy(out + 2 * kWide, rest, kRest);
        }
      }
    }
  }
};

void renew_blocks(int type, int64_t width, const Array<const uint8_t>& data, const Array<uint8_t>& out,
                  bool adjacent, bool planar, int threads) {
  const auto renew = [&]<class B>(B) {
    const int64_t n_blocks = width / 32, total = data.size() / B::kOldSize;
    if (n_blocks < 1 || total % n_blocks || data.size() % B::kOldSize ||
        out.size() != size_t(total * B::kNewSize) ||
        (planar && type != GGML_TYPE_Q4_0 && type != GGML_TYPE_Q4_1)) {
      throw Error("these rows do not fit the old layout of tensor type " + std::to_string(type));
    }
    Workers(threads).run_chunked(0, total / n_blocks, width / 8, [&](int64_t row) {
      B::renew_row(data.data() + row * n_blocks * B::kOldSize, out.data() + row * n_blocks * B::kNewSize,
                   n_blocks, adjacent, planar);
    });
  };
  if (type == GGML_TYPE_Q4_0) return renew(Block<1, 0, 16>());
  if (type == GGML_TYPE_Q4_1) return renew(Block<2, 0, 16>());
  if (type == GGML_TYPE_Q5_0) return renew(Block<0, 6, 16>());
  if (type == GGML_TYPE_Q5_1) return renew(Block<0, 8, 16>());
  if (type == GGML_TYPE_Q8_0) return renew(Block<1, 32, 0>());
  throw Error("tensor type " + std::to_string(type) + " has no old layout");
}

// Q4_2 is a scale and 16 adjacent nibbles. Q4_3 adds a minimum. Q4_1_O has 32, and one value kept exactly.
void expand_blocks(const std::string& type, const Array<const uint8_t>& data, const Array<float>& out,
                   int threads) {
  const bool has_minimum = type != "q4_2", has_outlier = type == "q4_1_o";
  const size_t n_values = has_outlier ? 32 : 16, head = has_outlier ? 8 : has_minimum ? 4 : 2;
  const size_t size = head + n_values / 2, n_blocks = data.size() / size;
  if (data.size() % size || out.size() != n_blocks * n_values) throw Error("these rows are not " + type);
  Workers(threads).run_chunked(0, n_blocks, n_values, [&](int64_t index) {
    const uint8_t* block = data.data() + index * size;
    float* values = out.data() + index * n_values;
    const auto half = [&](int field) { return ggml_fp16_to_fp32(load<ggml_fp16_t>(block + 2 * field)); };
    const float scale = half(0), minimum = has_minimum ? half(1) : -8 * scale;
    for (size_t j = 0; j < n_values / 2; ++j) {
      values[2 * j] = scale * (block[head + j] & 15) + minimum;
      values[2 * j + 1] = scale * (block[head + j] >> 4) + minimum;
    }
    if (has_outlier) values[load<uint16_t>(block + 4) % n_values] = half(3);
  });
}

}  // namespace

void bind_old_blocks(nb::module_& module) {
  module.def("renew_blocks", renew_blocks, ReleaseGil());
  module.def("expand_blocks", expand_blocks, ReleaseGil());
}

}  // namespace framework
