#include "runtime/cache_layer.h"

#include <cstring>

#include "runtime/weights.h"

namespace framework {

CacheTensor::CacheTensor(ggml_type type, Layout layout, int n_heads, int head_size)
    : type_(type), layout_(layout), n_heads_(n_heads), head_size_(head_size) {
  if (head_size % ggml_blck_size(type) != 0) {
    throw Error(std::string("a ") + ggml_type_name(type) + " cache needs heads of a multiple of " +
                std::to_string(ggml_blck_size(type)) + " channels, and these have " +
                std::to_string(head_size) + "; use an f16 cache");
  }
  padded_bytes_ = ggml_row_size(type, padded_size());
}

template <class Copy>
void CacheTensor::each_piece(int64_t cell, int index, Copy copy) const {
  if (layout_ == kGgml)
    return copy(memory_.data() + (cell * n_heads_ + index) * padded_bytes_, 0, padded_bytes_);
  std::byte* page = head(index) + cell / kPagePositions * page_bytes();
  const int slot = cell % kPagePositions, size = head_size_;
  if (layout_ == kValues) return copy(page + slot * padded_bytes_, 0, row_bytes());
  if (type_ == GGML_TYPE_F16) {
    for (int c = 0; c < size; ++c) copy(page + 2 * (c * kPagePositions + slot), 2 * c, 2);
  } else if (type_ == GGML_TYPE_F32) {
    for (int c = 0; c < size; ++c) copy(page + 4 * (c * kPagePositions + slot), 4 * c, 4);
  } else {
    // Q8_0: all quants, then the scale of each block of 32.
    for (int c = 0; c < size; ++c) copy(page + c * kPagePositions + slot, c / 32 * 34 + 2 + c % 32, 1);
    for (int b = 0; b < size / 32; ++b) copy(page + (size + 2 * b) * kPagePositions + 2 * slot, b * 34, 2);
  }
}

void CacheTensor::put_row(int64_t cell, int head, const std::byte* row) const {
  each_piece(cell, head,
             [row](std::byte* at, size_t offset, size_t size) { std::memcpy(at, row + offset, size); });
}

void CacheTensor::get_row(int64_t cell, int head, std::byte* row) const {
  each_piece(cell, head,
             [row](std::byte* at, size_t offset, size_t size) { std::memcpy(row + offset, at, size); });
}

void CacheTensor::put(int64_t cell, int head, const float* values) const {
  alignas(64) std::byte row[kernels::kMaxHeadSize * sizeof(float)];
  ggml_get_type_traits_cpu(type_)->from_float(values, row, head_size_);
  put_row(cell, head, row);
}

void CacheTensor::get(int64_t cell, int head, float* values) const {
  alignas(64) std::byte row[kernels::kMaxHeadSize * sizeof(float)];
  get_row(cell, head, row);
  dequantise(type_, row, head_size_, values);
}

void CacheTensor::copy_page(int from, int to) const {
  std::memcpy(memory_.data() + to * page_bytes(), memory_.data() + from * page_bytes(), page_bytes());
}

void CacheTensor::reserve(int n_pages, int n_pages_in_use) {
  Memory larger(n_pages * page_bytes());
  if (n_pages_in_use > 0) std::memcpy(larger.data(), memory_.data(), n_pages_in_use * page_bytes());
  memory_ = std::move(larger);
  if (layout_ != kGgml) return;
  context_ = new_context(1);
  tensor_ =
      ggml_new_tensor_2d(context_.get(), type_, n_heads_ * head_size_, int64_t(n_pages) * kPagePositions);
  buffer_ = place(tensor_, memory_.data());
}

}  // namespace framework
