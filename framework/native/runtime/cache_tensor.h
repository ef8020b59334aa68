// The keys or the values of one attention layer, for all sequences.
#pragma once

#include "runtime/paged_tensor.h"

namespace framework {

using kernels::kPagePositions;

// A cell is one position of one page. Callers read and write cells as a row of ggml's type for each head,
// whatever the layout and wherever the memory.
class CacheTensor : public PagedTensor {
 public:
  enum Layout {
    kGgml,    // [cell][head][channel], for ggml's attention
    kValues,  // a lane for each head, of [position][channel], with the channels padded to a whole vector
    kKeys,    // a lane for each head, of [channel][position]
  };

  CacheTensor(ggml_type type, Layout layout, Device device, int n_heads, int head_size);

  int n_heads() const { return n_heads_; }
  int head_size() const { return head_size_; }
  int padded_size() const { return layout_ == kValues ? round_up(head_size_, 16) : head_size_; }
  size_t row_bytes() const { return ggml_row_size(type_, head_size_); }
  size_t cell_bytes() const { return n_heads_ * row_bytes(); }

  // `count` neighbouring cells, in one transfer.
  void write(int64_t cell, int64_t count, const std::byte* rows) const;
  void read(int64_t cell, int64_t count, std::byte* rows) const;
  // For our kernels, so never on a device.
  void put(int64_t cell, int head, const float* values) const;

 private:
  // Calls copy(address, offset in the row, size) for each stored part of a row.
  template <class Copy>
  void each_part(int64_t cell, int head, Copy copy) const;
  void put_row(int64_t cell, int head, const std::byte* row) const;

  ggml_type type_;
  Layout layout_;
  int n_heads_, head_size_;
};

}  // namespace framework
