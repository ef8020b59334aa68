// Hands out the pages of several tensors together, and counts each page's users.
#pragma once

#include <set>

#include "runtime/paged_tensor.h"

namespace framework {

inline constexpr int kNoPage = -1;

class PagePool {
 public:
  // Its tensors grow by multiples of `step` pages.
  explicit PagePool(int step) : step_(step) {}

  void add(PagedTensor& tensor);
  const std::vector<PagedTensor*>& tensors() const { return tensors_; }
  size_t page_bytes() const { return page_bytes_; }
  int capacity() const { return capacity_; }
  int spare() const { return capacity_; }  // a page for what padding writes, in tensors that have a matrix
  int moves() const { return moves_; }     // changes when the tensors do, which outdates graphs
  size_t bytes_in_use() const { return (users_.size() - free_.size()) * page_bytes_; }
  size_t bytes_to_give_back() const { return resident_.size() * page_bytes_; }
  // Whether the next page that it hands out has its memory already.
  bool has_resident_page() const { return !resident_.empty() && *resident_.begin() == *free_.begin(); }

  // The lowest free page, so that those in use stay together. `budget` bounds how far ahead it grows.
  int take(size_t budget);
  void share(int page) { ++users_[page]; }
  bool is_shared(int page) const { return users_[page] > 1; }
  bool is_free(int page) const { return page >= int(users_.size()) ? page < capacity_ : users_[page] == 0; }
  void drop(int page);
  void copy(int from, int to) const;
  // Returns the memory of all free pages.
  void give_back();

 private:
  void resize(int capacity);

  int step_;
  bool is_on_devices_ = false;
  std::vector<PagedTensor*> tensors_;
  size_t page_bytes_ = 0;
  int capacity_ = 0, moves_ = 0;
  std::vector<int> users_;  // of each page up to the highest that was handed out
  std::set<int> free_;
  std::set<int> resident_;  // the free pages that still take memory
};

}  // namespace framework
