#pragma once

#include <string>

#include "token_table.h"

namespace framework::text {

// Spells each word in the longest tokens that fit, from the left. A token that begins a word has
// SentencePiece's space before it. Immutable once built.
class WordPiece {
 public:
  WordPiece(const TokenTable& table, int32_t unknown_id) : table_(table), unknown_id_(unknown_id) {}

  // Spaces part the words. One that is too long or cannot be spelt is a single unknown token.
  std::vector<int32_t> encode(std::string_view words) const;

 private:
  static constexpr size_t kLongestWord = 100;  // characters

  bool spell(std::string_view marked_word, std::vector<int32_t>& ids) const;

  const TokenTable& table_;
  int32_t unknown_id_;
};

}  // namespace framework::text
