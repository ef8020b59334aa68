#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <vector>

namespace framework::text {

// A hash table of a known size in one array. Building a vocabulary's tables is part of every start, and
// std::unordered_map's allocation for each entry makes that three times as long.
template <class Key, class Value>
class FlatMap {
 public:
  explicit FlatMap(size_t most_entries) : slots_(std::bit_ceil(2 * most_entries + 2)) {
    entries_.reserve(most_entries);
  }

  // The key's value, which is `value` if it had none.
  Value& try_emplace(const Key& key, const Value& value) {
    uint32_t& slot = slots_[probe(key)];
    if (slot == 0) {
      entries_.push_back({key, value});
      slot = entries_.size();
    }
    return entries_[slot - 1].second;
  }

  Value get(const Key& key, const Value& otherwise) const {
    const uint32_t slot = slots_[probe(key)];
    return slot ? entries_[slot - 1].second : otherwise;
  }

 private:
  size_t probe(const Key& key) const {
    // The standard hash of an integer is the integer itself.
    size_t at = (std::hash<Key>()(key) * 0x9E3779B97F4A7C15u) >> (64 - std::countr_zero(slots_.size()));
    while (slots_[at] && entries_[slots_[at] - 1].first != key) at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  std::vector<uint32_t> slots_;  // 0, or an entry's index plus 1
  std::vector<std::pair<Key, Value>> entries_;
};

}  // namespace framework::text
