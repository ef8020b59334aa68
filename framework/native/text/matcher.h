#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

namespace framework::text {

// Finds tokens in a text from left to right, taking the longest at each place. Immutable once built.
class Matcher {
 public:
  using Match = std::tuple<size_t, size_t, int32_t>;  // first character, end character, id

  // The first id given for a token wins.
  void add(std::string_view token, int32_t id);

  std::vector<Match> find(std::string_view text) const;
  std::vector<int32_t> encode(std::string_view text) const;

 private:
  template <class Visit>
  void scan(std::string_view text, Visit visit) const;

  static uint64_t edge(uint32_t node, char byte) {
    return uint64_t{node} << 8 | static_cast<unsigned char>(byte);
  }

  std::unordered_map<uint64_t, uint32_t> children_;
  std::vector<int32_t> ids_{-1};  // by trie node; -1 where no token ends
};

}  // namespace framework::text
