#pragma once

#include <ggml-cpp.h>

#include <cstddef>
#include <memory>

#include "framework/graph.h"

namespace framework {

// Zeroed pages straight from the system: resident only once touched, and given back at once when destroyed.
class FRAMEWORK_API Memory {
 public:
  Memory() = default;
  explicit Memory(size_t size, bool huge_pages = false);

  // Deals the pages that are not yet touched out to all NUMA nodes in turn.
  void interleave() const;

  std::byte* data() const { return pages_.get(); }
  size_t size() const { return pages_ ? pages_.get_deleter().size : 0; }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* pages) const;
  };
  std::unique_ptr<std::byte, Unmap> pages_;
};

// Points a tensor at host memory that outlives the returned buffer.
ggml_backend_buffer_ptr place(ggml_tensor* tensor, void* data);

// A context with room to describe `n_tensors` and a graph of them, and none for their data.
ggml_context_ptr new_context(size_t n_tensors);

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace framework
