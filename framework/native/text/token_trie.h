#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace framework::text {

// The tokens' bytes as trees, each laid out in the order of a depth-first walk. Immutable once built.
//
// Most tokens are plain: a few whole characters that a JSON string could hold. Where a grammar takes any
// such text, their bits are copied, and only the others are walked.
struct TokenTrie {
  struct Node {
    uint32_t after;  // the first node that is not below this one
    uint32_t depth;  // of its parent
    uint32_t token;  // `size()` where none ends
    uint8_t byte;
  };
  struct Spelling {
    size_t length;
    std::array<std::pair<uint8_t, uint8_t>, 4> ranges;  // of each byte
  };

  static constexpr size_t kLongestPlain = 16;  // characters
  static constexpr Spelling kPlainCharacters[] = {
      {1, {{{0x20, 0x21}}}},
      {1, {{{0x23, 0x5B}}}},
      {1, {{{0x5D, 0x7E}}}},
      {2, {{{0xC2, 0xDF}, {0x80, 0xBF}}}},
      {3, {{{0xE0, 0xE0}, {0xA0, 0xBF}, {0x80, 0xBF}}}},
      {3, {{{0xE1, 0xEC}, {0x80, 0xBF}, {0x80, 0xBF}}}},
  };

  // A token with no bytes is in no tree.
  explicit TokenTrie(const std::vector<std::string_view>& pieces);

  size_t size() const { return pieces.size(); }
  size_t mask_words() const { return size() / 32 + 1; }  // with a spare bit for `size()`

  std::vector<std::string> pieces;
  std::vector<Node> plain, others;
  std::vector<uint32_t> plain_mask;
  std::vector<std::pair<uint32_t, uint32_t>> twins;  // a token, and the one in a tree that prints the same
  size_t longest = 0;

 private:
  std::vector<Node> tree_of(std::vector<uint32_t> tokens);
};

}  // namespace framework::text
