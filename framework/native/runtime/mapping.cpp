#include "runtime/mapping.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <mutex>

namespace framework {

// Ranges are used again and never freed, so that the handler can walk them without a lock.
struct Mapping::Range {
  std::atomic<bool> is_taken = true, is_lost = false;
  std::atomic<std::byte*> start = nullptr;  // null while it is not mapped
  std::atomic<size_t> size = 0;
  Range* next = nullptr;
};

namespace {

std::atomic<Mapping::Range*> ranges = nullptr;
struct sigaction other_handler;

Mapping::Range* take_range() {
  for (Mapping::Range* range = ranges; range; range = range->next) {
    if (!range->is_taken && !range->is_taken.exchange(true)) return range;
  }
  auto* range = new Mapping::Range{.next = ranges};
  while (!ranges.compare_exchange_weak(range->next, range)) continue;
  return range;
}

bool replace_with_zeros(const std::byte* address) {
  for (Mapping::Range* range = ranges; range; range = range->next) {
    std::byte* start = range->start;
    if (!start || address < start || address >= start + range->size) continue;
    range->is_lost = true;
    return mmap(start, range->size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* details, void* context) {
  const int saved = errno;
  const bool is_fault = details->si_code > 0;
  const bool is_ours = is_fault && replace_with_zeros(static_cast<std::byte*>(details->si_addr));
  errno = saved;
  if (is_ours || (!is_fault && other_handler.sa_handler == SIG_IGN)) return;
  // The other handler may hand the signal back, taking this one for its own predecessor.
  static std::atomic<bool> is_handed_on = false;
  if (other_handler.sa_handler == SIG_DFL || other_handler.sa_handler == SIG_IGN ||
      is_handed_on.exchange(true)) {
    signal(number, SIG_DFL);
    return void(raise(number));
  }
  other_handler.sa_flags& SA_SIGINFO ? other_handler.sa_sigaction(number, details, context)
                                     : other_handler.sa_handler(number);
  is_handed_on = false;
}

}  // namespace

void Mapping::guard() {
  struct sigaction current, ours = {};
  sigaction(SIGBUS, nullptr, &current);
  if (current.sa_sigaction == on_bus_error) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  other_handler = current;
  sigaction(SIGBUS, &ours, nullptr);
}

Mapping::Mapping(int file, int64_t offset, size_t size) : range_(take_range()) {
  const int64_t skipped = offset % sysconf(_SC_PAGESIZE);
  void* pages = mmap(nullptr, skipped + size, PROT_READ, MAP_SHARED, file, offset - skipped);
  if (pages == MAP_FAILED) return;
  range_->is_lost = false;
  range_->size = skipped + size;
  range_->start = static_cast<std::byte*>(pages);
  data_ = range_->start + skipped;
  guard();
}

bool Mapping::is_lost() const { return data_ && range_->is_lost; }

void Mapping::Unmap::operator()(Range* range) const {
  if (std::byte* start = range->start.exchange(nullptr)) munmap(start, range->size);
  range->is_taken = false;
}

}  // namespace framework
