// What sequences remember: pages of keys and values, which they share until one writes, and recurrent state.
#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "runtime/cache_layer.h"

namespace framework {

struct Sequence {
  int64_t length = 0;
  std::vector<int> pages;
  std::vector<float> state;
  std::vector<float> next_state;  // what a step writes, so that a cancelled one leaves `state` whole

  int64_t cell(int64_t position) const {
    return int64_t(pages[position / kPagePositions]) * kPagePositions + position % kPagePositions;
  }
};

class FRAMEWORK_API Cache {
 public:
  // Grows in steps of this many cells, which is also the padding that ggml's attention likes.
  static constexpr int kCellStep = 256;

  Cache(ggml_type type, bool for_our_kernels) : type_(type), for_our_kernels_(for_our_kernels) {}

  // The model's dry run declares what it remembers.
  void add_layer(const Rope& rope, Device device, int n_heads, int key_size, int value_size);
  void add_state(int64_t size) { state_size_ += size; }

  ggml_type type() const { return type_; }
  const CacheLayer& layer(size_t index) const;
  int64_t state_size() const { return state_size_; }
  bool has_ggml_layers() const { return !for_our_kernels_ || is_on_devices_; }
  int moves() const { return moves_; }  // changes when the tensors do, which outdates graphs
  size_t bytes_per_token() const;
  size_t bytes_in_use() const;

  int create();
  int copy(int id);
  void release(int id);
  Sequence& sequence(int id);

  // Makes room for `count` more tokens, which count only once committed.
  void prepare(Sequence& sequence, int64_t count);
  // A negative count takes the last commit back.
  void commit(Sequence& sequence, int64_t count);

  void trim(int id, int64_t length);
  // Forgets `count` positions from `first` on, and moves the later ones down.
  void erase(int id, int64_t first, int64_t count);

  // The recurrent state, then for each layer the keys and then the values as ggml rows [position][head].
  // The same whatever the layout in memory.
  size_t saved_size(int64_t length) const;
  void save(int id, std::span<std::byte> out);
  int restore(int64_t length, std::span<const std::byte> saved);

 private:
  template <class Visit>
  void each_tensor(Visit visit);
  int new_page();
  void drop_page(int page);
  void own_pages(Sequence& sequence, int64_t first, int64_t end);
  void keep_pages(Sequence& sequence, int64_t length);

  ggml_type type_;
  bool for_our_kernels_;
  bool is_on_devices_ = false;
  std::vector<CacheLayer> layers_;
  int64_t state_size_ = 0;
  int capacity_ = 0;  // pages
  int moves_ = 0;
  std::vector<int> users_;  // of each page that was ever handed out
  std::set<int> free_;      // the lowest goes first, so that memory already touched is used again
  std::unordered_map<int, Sequence> sequences_;
  int next_id_ = 0;
};

}  // namespace framework
