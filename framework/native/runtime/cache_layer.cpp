#include "runtime/cache_layer.h"

#include <ggml-cpu.h>

#include <cstring>

namespace framework {

CacheTensor::CacheTensor(ggml_type type, Layout layout, Device device, int n_heads, int head_size)
    : type_(type), layout_(layout), device_(device), n_heads_(n_heads), head_size_(head_size) {
  if (head_size % ggml_blck_size(type) != 0) {
    throw Error(std::string("a ") + ggml_type_name(type) + " cache needs heads of a multiple of " +
                std::to_string(ggml_blck_size(type)) + " channels, and these have " +
                std::to_string(head_size) + "; use an f16 cache");
  }
  padded_bytes_ = ggml_row_size(type, padded_size());
  page_bytes_ = n_heads / n_lanes() * kPagePositions * padded_bytes_;
}

template <class Copy>
void CacheTensor::each_piece(int64_t cell, int index, Copy copy) const {
  std::byte* page = lane(index) + cell / kPagePositions * page_bytes();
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

void CacheTensor::write(int64_t cell, int64_t count, const std::byte* rows) const {
  if (layout_ == kGgml)
    return ggml_backend_tensor_set(tensor_, rows, cell * cell_bytes(), count * cell_bytes());
  for (int64_t i = 0; i < count * n_heads_; ++i, rows += row_bytes())
    put_row(cell + i / n_heads_, i % n_heads_, rows);
}

void CacheTensor::read(int64_t cell, int64_t count, std::byte* rows) const {
  if (layout_ == kGgml)
    return ggml_backend_tensor_get(tensor_, rows, cell * cell_bytes(), count * cell_bytes());
  for (int64_t i = 0; i < count * n_heads_; ++i, rows += row_bytes()) {
    each_piece(cell + i / n_heads_, i % n_heads_,
               [rows](std::byte* at, size_t offset, size_t size) { std::memcpy(rows + offset, at, size); });
  }
}

void CacheTensor::put(int64_t cell, int head, const float* values) const {
  alignas(64) std::byte row[kernels::kMaxHeadSize * sizeof(float)];
  ggml_get_type_traits_cpu(type_)->from_float(values, row, head_size_);
  put_row(cell, head, row);
}

void CacheTensor::copy_page(int from, int to) const {
  if (device_) return copy_rows(tensor_, from * kPagePositions, tensor_, to * kPagePositions, kPagePositions);
  for (int i = 0; i < n_lanes(); ++i)
    std::memcpy(lane(i) + to * page_bytes_, lane(i) + from * page_bytes_, page_bytes_);
}

void CacheTensor::reserve(int n_pages, int n_pages_in_use) {
  if (!device_) {
    Memory larger(n_lanes() * (n_pages * page_bytes_));
    for (int i = 0; n_pages_in_use > 0 && i < n_lanes(); ++i) {
      std::memcpy(larger.data() + i * (n_pages * page_bytes_), lane(i), n_pages_in_use * page_bytes_);
    }
    memory_ = std::move(larger);
    lane_bytes_ = n_pages * page_bytes_;
  }
  if (layout_ != kGgml) return;
  const int64_t n_cells = int64_t(n_pages) * kPagePositions;
  ggml_context_ptr context = new_context(1);
  ggml_tensor* larger = ggml_new_tensor_2d(context.get(), type_, n_heads_ * head_size_, n_cells);
  ggml_backend_buffer_ptr buffer =
      device_ ? allocate_on(device_, context.get(), "a cache of " + std::to_string(n_cells) + " tokens")
              : place(larger, memory_.data());
  if (device_) {
    // Attention reads the cells that it masks too, and a NaN there would spread.
    ggml_backend_buffer_clear(buffer.get(), 0);
    if (n_pages_in_use > 0) copy_rows(tensor_, 0, larger, 0, int64_t(n_pages_in_use) * kPagePositions);
  }
  buffer_ = std::move(buffer);
  context_ = std::move(context);
  tensor_ = larger;
}

}  // namespace framework
