#include "runtime/cache_tensor.h"

#include <ggml-cpu.h>

#include <cstring>

namespace framework {
namespace {

PagedTensor pages_for(ggml_type type, CacheTensor::Layout layout, Device device, int n_heads, int head_size) {
  if (head_size % ggml_blck_size(type) != 0) {
    throw Error(std::string("a ") + ggml_type_name(type) + " cache needs heads of a multiple of " +
                std::to_string(ggml_blck_size(type)) + " channels, and these have " +
                std::to_string(head_size) + "; use an f16 cache");
  }
  if (layout == CacheTensor::kGgml) return {device, type, n_heads * head_size, kPagePositions};
  const int size = layout == CacheTensor::kValues ? round_up(head_size, 16) : head_size;
  return {n_heads, kPagePositions * ggml_row_size(type, size)};
}

}  // namespace

CacheTensor::CacheTensor(ggml_type type, Layout layout, Device device, int n_heads, int head_size)
    : PagedTensor(pages_for(type, layout, device, n_heads, head_size)),
      type_(type),
      layout_(layout),
      n_heads_(n_heads),
      head_size_(head_size) {}

template <class Copy>
void CacheTensor::each_part(int64_t cell, int head, Copy copy) const {
  std::byte* page = piece(cell / kPagePositions, head);
  const int slot = cell % kPagePositions, size = head_size_;
  if (layout_ == kValues) return copy(page + slot * (piece_bytes() / kPagePositions), 0, row_bytes());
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
  each_part(cell, head,
            [row](std::byte* at, size_t offset, size_t size) { std::memcpy(at, row + offset, size); });
}

void CacheTensor::write(int64_t cell, int64_t count, const std::byte* rows) const {
  if (layout_ == kGgml)
    return ggml_backend_tensor_set(matrix(), rows, cell * cell_bytes(), count * cell_bytes());
  for (int64_t i = 0; i < count * n_heads_; ++i, rows += row_bytes())
    put_row(cell + i / n_heads_, i % n_heads_, rows);
}

void CacheTensor::read(int64_t cell, int64_t count, std::byte* rows) const {
  if (layout_ == kGgml)
    return ggml_backend_tensor_get(matrix(), rows, cell * cell_bytes(), count * cell_bytes());
  for (int64_t i = 0; i < count * n_heads_; ++i, rows += row_bytes()) {
    each_part(cell + i / n_heads_, i % n_heads_,
              [rows](std::byte* at, size_t offset, size_t size) { std::memcpy(rows + offset, at, size); });
  }
}

void CacheTensor::put(int64_t cell, int head, const float* values) const {
  alignas(64) std::byte row[kernels::kMaxHeadSize * sizeof(float)];
  ggml_get_type_traits_cpu(type_)->from_float(values, row, head_size_);
  put_row(cell, head, row);
}

}  // namespace framework
