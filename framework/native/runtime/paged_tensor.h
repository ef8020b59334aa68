// Memory in numbered pages of one size, on the host or on a device.
#pragma once

#include "kernels/kernels.h"
#include "runtime/device.h"

namespace framework {

class PagedTensor {
 public:
  // For our kernels: a page has a piece in each lane, and kernels::piece_offset says where.
  PagedTensor(int n_lanes, size_t piece_bytes) : n_lanes_(n_lanes), piece_bytes_(piece_bytes) {}
  // For ggml's operations: a matrix with `page_rows` rows to a page.
  PagedTensor(Device device, ggml_type type, int64_t width, int page_rows);

  Device device() const { return device_; }
  ggml_tensor* matrix() const { return matrix_; }
  size_t piece_bytes() const { return piece_bytes_; }
  size_t page_bytes() const { return n_lanes_ * piece_bytes_; }
  // On the host only.
  std::byte* piece(int page, int lane = 0) const {
    return memory_.data() + kernels::piece_offset(page, lane, n_lanes_) * piece_bytes_;
  }

  // The first `n_kept` pages keep their contents, and new ones are zero. Any page may move.
  void resize(int n_pages, int n_kept);
  void copy_page(int from, int to) const;
  // Lets the system have the memory of pages [first, end).
  void give_back(int first, int end) const;

 private:
  int n_lanes_ = 1;
  size_t piece_bytes_;
  Device device_ = nullptr;
  ggml_type type_ = GGML_TYPE_F32;
  int64_t width_ = 0;
  int page_rows_ = 0;  // 0 without a matrix
  Memory memory_;
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr buffer_;
  ggml_tensor* matrix_ = nullptr;
};

}  // namespace framework
