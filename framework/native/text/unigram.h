#pragma once

#include "token_table.h"

namespace framework::text {

// Cuts each word into the tokens whose scores have the highest sum. Immutable once built.
class Unigram {
 public:
  Unigram(const TokenTable& table, std::vector<double> scores, int32_t unknown_id);

  // A run of characters that no token covers is a single unknown token.
  std::vector<int32_t> encode(const std::vector<std::string_view>& words) const;

 private:
  // The best way to reach a byte.
  struct Path {
    double score;
    uint32_t last_size;  // 0 until there is one
    int32_t last_id;
  };

  void find_paths(std::string_view word, std::vector<Path>& paths) const;

  const TokenTable& table_;
  std::vector<double> scores_;
  int32_t unknown_id_;
  double unknown_score_;
  bool crosses_spaces_ = false;  // whether any token has a space after its start
};

}  // namespace framework::text
