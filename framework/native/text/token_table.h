#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "hash_index.h"

namespace framework::text {

// Views of strings that lie one after another.
struct Strings {
  const char* data;
  const uint32_t* offsets;  // one more than there are strings
  size_t size;

  std::string_view operator[](size_t index) const {
    return {data + offsets[index], offsets[index + 1] - offsets[index]};
  }
};

// Finds a token's id by its spelling. The tokens must outlive it.
class TokenTable {
 public:
  // No text gives a `reserved` token. Among repeats the lowest id that is not reserved wins.
  TokenTable(Strings tokens, const std::vector<int32_t>& reserved)
      : tokens_(tokens), ids_(tokens.size), reserved_(tokens.size) {
    for (int32_t id : reserved) reserved_.at(id) = true;
    for (size_t id = 0; id < tokens.size; ++id) {
      int32_t& holder = ids_.at(tokens[id], [&](int32_t each) { return tokens[each]; });
      if (holder < 0 || reserved_[holder]) holder = static_cast<int32_t>(id);
      if (!reserved_[id]) longest_ = std::max(longest_, tokens[id].size());
    }
  }

  // Both give -1 if there is none.
  int32_t find(std::string_view token) const {
    return ids_.at(token, [&](int32_t id) { return tokens_[id]; });
  }
  int32_t find_ordinary(std::string_view token) const {
    const int32_t id = find(token);
    return id < 0 || reserved_[id] ? -1 : id;
  }

  const Strings& tokens() const { return tokens_; }
  bool is_reserved(int32_t id) const { return reserved_[id]; }
  size_t longest() const { return longest_; }  // in bytes

 private:
  Strings tokens_;
  HashIndex ids_;
  std::vector<bool> reserved_;
  size_t longest_ = 0;
};

}  // namespace framework::text
