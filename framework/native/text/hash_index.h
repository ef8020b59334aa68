#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <vector>

namespace framework::text {

// Finds the entries of someone else's array by their keys, which `key_of(index)` gives. It takes 8 to 16
// bytes an entry and one allocation, since building a vocabulary's tables is part of every start.
class HashIndex {
 public:
  explicit HashIndex(size_t most_entries) : slots_(std::bit_ceil(2 * most_entries + 2), -1) {}

  // The index of the key's entry, or -1, to read or to set.
  int32_t& at(const auto& key, auto key_of) { return slots_[probe(key, key_of)]; }
  int32_t at(const auto& key, auto key_of) const { return slots_[probe(key, key_of)]; }

 private:
  template <class Key>
  size_t probe(const Key& key, auto key_of) const {
    // The standard hash of an integer is the integer itself.
    size_t at = (std::hash<Key>()(key) * 0x9E3779B97F4A7C15u) >> (64 - std::countr_zero(slots_.size()));
    while (slots_[at] >= 0 && key_of(slots_[at]) != key) at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  std::vector<int32_t> slots_;
};

}  // namespace framework::text
