#include "runtime/page_pool.h"

namespace framework {

void PagePool::add(PagedTensor& tensor) {
  tensors_.push_back(&tensor);
  page_bytes_ += tensor.page_bytes();
  if (tensor.device()) is_on_devices_ = true;
}

// Tensors move one at a time, so memory never doubles. If one fails, the smaller capacity holds for all.
void PagePool::resize(int capacity) {
  ++moves_;
  capacity_ = std::min(capacity_, capacity);
  for (PagedTensor* tensor : tensors_) tensor->resize(capacity, users_.size());
  capacity_ = capacity;
}

int PagePool::take(size_t budget) {
  if (!free_.empty()) {
    const int page = free_.extract(free_.begin()).value();
    resident_.erase(page);
    users_[page] = 1;
    return page;
  }
  if (int(users_.size()) == capacity_) {
    // Growing copies the pages on a device, so it goes in longer strides there.
    const size_t wanted = capacity_ + std::max(capacity_ / 4, is_on_devices_ ? 4 * step_ : step_);
    resize(round_up(std::max<size_t>(std::min(wanted, budget / page_bytes_), capacity_ + 1), step_));
  }
  users_.push_back(1);
  return users_.size() - 1;
}

void PagePool::drop(int page) {
  if (--users_[page] == 0) free_.insert(page), resident_.insert(page);
}

void PagePool::copy(int from, int to) const {
  for (const PagedTensor* tensor : tensors_) tensor->copy_page(from, to);
}

void PagePool::give_back() {
  // Whole runs of free pages, since the system's pages may straddle ours.
  for (int end; !resident_.empty(); resident_.erase(resident_.begin(), resident_.lower_bound(end))) {
    int first = end = *resident_.begin();
    while (first > 0 && users_[first - 1] == 0) --first;
    while (end < int(users_.size()) && users_[end] == 0) ++end;
    for (const PagedTensor* tensor : tensors_) tensor->give_back(first, end);
  }
  for (; !users_.empty() && users_.back() == 0; users_.pop_back()) free_.erase(users_.size() - 1);
  // A device's memory, and the host's addresses, go back only from the end.
  const int enough = round_up(users_.size() + 1, is_on_devices_ ? 4 * step_ : step_);
  try {
    if (2 * enough <= capacity_) resize(enough);
  } catch (const OutOfMemory&) {
    // The smaller copy found no room beside the larger, which still serves.
  }
}

}  // namespace framework
