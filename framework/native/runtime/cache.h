// What sequences remember, within one budget: pages of keys and values, and recurrent states. Sequences share
// both until one of them writes.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>

#include "runtime/cache_tensor.h"
#include "runtime/page_pool.h"

namespace framework {

// What one call of attend() keeps. Later calls may read it too.
struct CacheLayer {
  int pool;
  Rope rope;  // what the keys were turned by
  CacheTensor keys;
  std::optional<CacheTensor> values;  // none in a latent, whose first `latent_size` channels serve
  int latent_size;

  const CacheTensor& value_tensor() const { return values ? *values : keys; }
  int value_size() const { return values ? values->head_size() : latent_size; }
};

inline constexpr int kNoWriter = -1, kAnyWriter = -2;

// The pages of the layers that have one window.
struct WindowPool : PagePool {
  explicit WindowPool(int window) : PagePool(kernels::kSlabPages), window(window) {}

  // The first page that a sequence of this length keeps: enough to compute its last token again.
  int first_page(int64_t length) const {
    return window ? std::max<int64_t>(length - window, 0) / kPagePositions : 0;
  }

  bool holds_others(int page, int writer) const {
    return writers[page] != kNoWriter && writers[page] != writer;
  }
  void note_writer(int page, int writer) {
    if (int(writers.size()) <= spare()) writers.resize(spare() + 1, kNoWriter);
    writers[page] = holds_others(page, writer) ? kAnyWriter : writer;
  }

  int window;                // 0 for all positions
  std::vector<int> filled;   // how many positions of each page some sequence has claimed
  std::vector<int> writers;  // for each page, the sequence whose values it holds, be it free; see blanking.h
};

struct PageList {
  std::vector<int> pages;  // by position
  int first = 0;           // those before it have left the window, and are kNoPage

  int64_t cell(int64_t position) const {
    return int64_t(pages[position / kPagePositions]) * kPagePositions + position % kPagePositions;
  }
};

struct Sequence {
  int id = 0;
  int64_t length = 0;
  std::vector<PageList> lists;  // one for each pool
  int state = 0;                // its page of recurrent state. Page 0 is all zeros, and nobody's
  int next_state = 0;           // what a step writes, so that an abandoned one leaves `state` whole
  int n_guesses = 0;            // at the end of its next step
  std::set<int64_t> expected_copies = {};  // lengths within its next step
  std::vector<int> earlier_states = {};    // from within its last step: before each guess, or for each copy
  std::vector<int64_t> earlier_lengths = {};  // of those
  int trunk = 0, n_borrowed = 0;              // of a branch, until its first step
};

// The memory that one pool takes on one device, for each page.
struct PageCost {
  int window;  // -1 for recurrent state
  Device device;
  size_t bytes;
};

class FRAMEWORK_API Cache {
 public:
  Cache(ggml_type type, bool for_our_kernels) : type_(type), for_our_kernels_(for_our_kernels) {}

  // The model's dry run declares what it remembers. A draft's, which comes after `seal`, adds nothing.
  void seal() { is_sealed_ = true; }
  bool is_sealed() const { return is_sealed_; }
  void add_layer(const Attention& attention, Device device, int key_size, int value_size, bool is_latent);
  void add_state(Device device, int64_t size);

  ggml_type type() const { return type_; }
  const CacheLayer& layer(size_t index) const;
  const PagedTensor& state(size_t index) const;
  const std::deque<WindowPool>& pools() const { return pools_; }
  std::deque<WindowPool>& pools() { return pools_; }
  int spare_state() const { return state_pool_.spare(); }
  size_t n_tensors() const { return 2 * layers_.size() + states_.size(); }
  bool is_recurrent() const { return !states_.empty(); }
  bool has_ggml_form() const { return !for_our_kernels_ || is_on_devices_; }
  int moves() const;
  std::vector<PageCost> page_costs() const;

  // Whatever would need more throws OutOfMemory, and changes nothing.
  void set_budget(size_t bytes) { budget_ = bytes; }
  size_t bytes_in_use() const;
  size_t bytes_resident() const;  // with the free pages that are not yet given back
  size_t bytes_mapped() const;
  // Of these sequences, counting a shared page once.
  size_t bytes_held(std::span<const int> ids);
  // Free pages keep their memory for the next user, until the budget wants it or this finds `least` bytes.
  void give_back(size_t least = 0);

  int create();
  int copy(int id);
  void release(int id);
  Sequence& sequence(int id);

  // So many of the last tokens of its next step may be taken back, so it keeps a recurrent state for each.
  void expect_guesses(int id, int count) { sequence(id).n_guesses = count; }
  // Its next step also keeps the recurrent state at these lengths, for `copy_earlier`. Only on our kernels.
  void expect_copies(int id, const std::vector<int64_t>& lengths);
  int copy_earlier(int id, int64_t length);
  // A copy for another guess. In the next step, where it comes after its trunk, it takes so many of the
  // trunk's tokens before its own without computing them again. It is of no use if that step fails. Only on
  // our kernels.
  int branch(int trunk, int n_borrowed);
  // Makes room for `count` more tokens. They count once committed; whatever else changes the cache first
  // abandons them.
  void prepare(Sequence& sequence, int64_t count);
  void commit();
  void abandon();

  // The shortest length, other than 0, that a sequence can go back to.
  int64_t earliest(int id);
  void trim(int id, int64_t length);
  // Forgets `count` positions from `first` on, and moves the later ones down. False, with nothing changed,
  // if that needs what a window or a recurrence has let go. Afterwards a window holds nothing before its last
  // positions, so the caller must not trim a sequence that is longer than the window to less than it is now.
  bool erase(int id, int64_t first, int64_t count);

  // A saved sequence is in parts: each recurrent state, then for each layer the keys and the values as ggml
  // rows [position][head], whatever the layout in memory. A window's start at its first page, unless `whole`.
  std::vector<size_t> part_sizes(int64_t length, bool whole) const;
  void save_part(int id, size_t part, std::span<std::byte> out);
  // A sequence of this length, whose every part must then be restored.
  int create_to_restore(int64_t length);
  void restore_part(int id, size_t part, std::span<const std::byte> saved);

 private:
  int take_page(PagePool& pool);
  void drop_state(int& page);
  void drop_earlier_states(Sequence& sequence);
  void own_pages(size_t pool, PageList& list, int64_t first, int64_t end, int writer = kAnyWriter);
  void keep_pages(size_t pool, PageList& list, int first, int end);
  void cut(Sequence& sequence, int64_t length);
  std::vector<std::pair<const CacheLayer*, const CacheTensor*>> layer_parts() const;

  ggml_type type_;
  bool for_our_kernels_;
  bool is_on_devices_ = false, is_sealed_ = false;
  size_t budget_ = SIZE_MAX;
  std::deque<CacheLayer> layers_;
  std::deque<WindowPool> pools_;
  std::deque<PagedTensor> states_;
  PagePool state_pool_{1};
  std::unordered_map<int, Sequence> sequences_;
  std::vector<std::pair<Sequence*, int64_t>> prepared_;
  int next_id_ = 0;
};

}  // namespace framework
