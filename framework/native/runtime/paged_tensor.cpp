#include "runtime/paged_tensor.h"

#include <cstring>

namespace framework {

using kernels::kSlabPages;

PagedTensor::PagedTensor(Device device, ggml_type type, int64_t width, int page_rows)
    : piece_bytes_(page_rows * ggml_row_size(type, width)),
      device_(device),
      type_(type),
      width_(width),
      page_rows_(page_rows) {}

void PagedTensor::resize(int n_pages, int n_kept) {
  if (page_rows_) ++n_pages;  // the spare one
  ggml_context_ptr context = page_rows_ ? new_context(1) : nullptr;
  if (!device_) memory_.resize((n_lanes_ > 1 ? round_up(n_pages, kSlabPages) : n_pages) * page_bytes());
  if (!context) return;
  ggml_tensor* resized = ggml_new_tensor_2d(context.get(), type_, width_, int64_t(n_pages) * page_rows_);
  const std::string what =
      "a cache of " + std::to_string(resized->ne[1] - page_rows_) + (page_rows_ > 1 ? " tokens" : " states");
  ggml_backend_buffer_ptr buffer =
      device_ ? allocate_on(device_, context.get(), what) : place(resized, memory_.data());
  if (device_) {
    ggml_backend_buffer_clear(buffer.get(), 0);
    if (n_kept > 0) copy_rows(matrix_, 0, resized, 0, int64_t(n_kept) * page_rows_);
  }
  buffer_ = std::move(buffer);
  context_ = std::move(context);
  matrix_ = resized;
}

void PagedTensor::copy_page(int from, int to) const {
  if (device_) return copy_rows(matrix_, from * page_rows_, matrix_, to * page_rows_, page_rows_);
  for (int lane = 0; lane < n_lanes_; ++lane) std::memcpy(piece(to, lane), piece(from, lane), piece_bytes_);
}

void PagedTensor::give_back(int first, int end) const {
  if (device_) return;
  if (n_lanes_ == 1) return memory_.give_back(piece(first), (end - first) * piece_bytes_);
  for (int stop; first < end; first = stop) {
    const int n_slabs = first % kSlabPages == 0 ? (end - first) / kSlabPages : 0;
    stop = n_slabs ? first + n_slabs * kSlabPages : std::min<int>(round_up(first + 1, kSlabPages), end);
    if (n_slabs) memory_.give_back(piece(first), (stop - first) * page_bytes());
    for (int lane = 0; !n_slabs && lane < n_lanes_; ++lane) {
      memory_.give_back(piece(first, lane), (stop - first) * piece_bytes_);
    }
  }
}

}  // namespace framework
