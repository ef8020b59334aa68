// A file's pages, read in place.
//
// Touching a page that has been cut off its file raises SIGBUS. For these pages a handler puts zeros in their
// place and notes the loss, so that the pass can end and be refused. It is installed only once one is mapped.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "framework/graph.h"

namespace framework {

class FRAMEWORK_API Mapping {
 public:
  struct Range;

  Mapping() = default;
  // Stays empty if the file cannot be mapped.
  Mapping(int file, int64_t offset, size_t size);

  std::byte* data() const { return data_; }
  bool is_lost() const;

  // Takes SIGBUS back from any handler that has been installed since, which then gets all other faults.
  static void guard();

 private:
  struct Unmap {
    void operator()(Range* range) const;
  };
  std::unique_ptr<Range, Unmap> range_;
  std::byte* data_ = nullptr;
};

}  // namespace framework
