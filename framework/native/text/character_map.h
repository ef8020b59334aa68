#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace framework::text {

// SentencePiece's compiled normaliser: the size of a double-array trie, the trie, and the replacements
// that its leaves point to, each ended by a NUL. A damaged one throws std::invalid_argument.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view compiled);

  // Replaces the longest match at each place.
  std::string apply(std::string_view text) const;

 private:
  static constexpr size_t kLongestMatch = 64;  // bytes; a damaged trie can have a cycle
  static constexpr size_t kLongestReplacement = 256;

  std::string_view replacement(size_t leaf) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace framework::text
