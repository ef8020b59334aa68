// The keys or the values of one attention layer, for all sequences.
#pragma once

#include "framework/blocks.h"
#include "kernels/kernels.h"
#include "runtime/device.h"

namespace framework {

using kernels::kPagePositions;

// A cell is one position of one page. Callers read and write cells as a row of ggml's type for each head,
// whatever the layout and wherever the memory.
class CacheTensor {
 public:
  enum Layout {
    kGgml,    // [cell][head][channel], for ggml's attention
    kValues,  // [head][page][position][channel], channels padded to a whole vector
    kKeys,    // [head][page][channel][position]
  };

  CacheTensor(ggml_type type, Layout layout, Device device, int n_heads, int head_size);

  Device device() const { return device_; }
  int n_heads() const { return n_heads_; }
  int head_size() const { return head_size_; }
  int padded_size() const { return layout_ == kValues ? round_up(head_size_, 16) : head_size_; }
  size_t row_bytes() const { return ggml_row_size(type_, head_size_); }
  size_t cell_bytes() const { return n_heads_ * row_bytes(); }
  // A head's pages lie together, so that attention reads one long stream. ggml's layout is all one lane.
  int n_lanes() const { return layout_ == kGgml ? 1 : n_heads_; }
  std::byte* lane(int index) const { return memory_.data() + index * lane_bytes_; }
  size_t page_bytes() const { return page_bytes_; }  // within a lane
  ggml_tensor* tensor() const { return tensor_; }

  // `count` neighbouring cells, in one transfer.
  void write(int64_t cell, int64_t count, const std::byte* rows) const;
  void read(int64_t cell, int64_t count, std::byte* rows) const;
  // For our kernels, so never on a device.
  void put(int64_t cell, int head, const float* values) const;

  void copy_page(int from, int to) const;
  void reserve(int n_pages, int n_pages_in_use);

 private:
  // Calls copy(address, offset in the row, size) for each stored piece of a row.
  template <class Copy>
  void each_piece(int64_t cell, int head, Copy copy) const;
  void put_row(int64_t cell, int head, const std::byte* row) const;

  ggml_type type_;
  Layout layout_;
  Device device_;
  int n_heads_, head_size_;
  size_t padded_bytes_, page_bytes_, lane_bytes_ = 0;
  Memory memory_;
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr buffer_;
  ggml_tensor* tensor_ = nullptr;
};

struct CacheLayer {
  Rope rope;  // what the keys were turned by
  CacheTensor keys, values;
};

}  // namespace framework
