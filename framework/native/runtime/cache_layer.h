// The keys or the values of one attention layer, for all sequences.
#pragma once

#include "framework/blocks.h"
#include "kernels/kernels.h"
#include "runtime/memory.h"

namespace framework {

using kernels::kPagePositions;

// A cell is one position of one page. Callers read and write a head of a cell as a row of ggml's type,
// whatever the layout.
class CacheTensor {
 public:
  enum Layout {
    kGgml,    // [cell][head][channel], for ggml's attention
    kValues,  // [page][head][position][channel], channels padded to a whole vector
    kKeys,    // [page][head][channel][position]
  };

  CacheTensor(ggml_type type, Layout layout, int n_heads, int head_size);

  int n_heads() const { return n_heads_; }
  int head_size() const { return head_size_; }
  int padded_size() const { return layout_ == kValues ? round_up(head_size_, 16) : head_size_; }
  size_t row_bytes() const { return ggml_row_size(type_, head_size_); }
  size_t page_bytes() const { return n_heads_ * kPagePositions * padded_bytes_; }
  std::byte* head(int index) const { return memory_.data() + index * kPagePositions * padded_bytes_; }
  ggml_tensor* tensor() const { return tensor_; }

  void put_row(int64_t cell, int head, const std::byte* row) const;
  void get_row(int64_t cell, int head, std::byte* row) const;
  void put(int64_t cell, int head, const float* values) const;
  void get(int64_t cell, int head, float* values) const;

  void copy_page(int from, int to) const;
  void reserve(int n_pages, int n_pages_in_use);

 private:
  // Calls copy(address, offset in the row, size) for each stored piece of a row.
  template <class Copy>
  void each_piece(int64_t cell, int head, Copy copy) const;

  ggml_type type_;
  Layout layout_;
  int n_heads_, head_size_;
  size_t padded_bytes_;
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
