#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "token_table.h"

namespace framework::text {

// Splits a word into characters, then keeps joining the best adjacent pair, leftmost on a tie.
// With a list of merges the best pair is the earliest listed; without, the one that makes the token of
// the highest score. Immutable once built.
class Merger {
 public:
  struct Options {
    std::array<int32_t, 256> byte_ids;  // spell a character that is not a token; -1 leaves the byte out
    bool whole_words;                   // a word that is itself a token skips the merging
  };

  // Throws std::invalid_argument for a merge that does not join two tokens into a third.
  Merger(const TokenTable& table, std::vector<float> scores, Strings merges, Options options);

  std::vector<int32_t> encode(const std::vector<std::string_view>& words) const;

 private:
  struct Join {
    float score;
    int32_t id;  // -1: the pair does not join
  };
  struct Merge {
    int32_t left, right, joined;
  };
  struct Symbol {
    const char* start;
    uint32_t size;  // 0 once joined to the symbol before
    int32_t id, previous, next;
  };
  struct Candidate {
    Join join;
    int32_t left;
    uint32_t size;  // tells whether either symbol has grown since
    bool operator<(const Candidate& other) const {
      return join.score != other.join.score ? join.score < other.join.score : left > other.left;
    }
  };
  struct Scratch {
    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
  };

  static constexpr int kNeighbourBits = 20;
  static size_t neighbour_slot(std::string_view left, std::string_view right);
  static uint64_t pair_key(int32_t left, int32_t right) { return uint64_t(left) << 32 | uint32_t(right); }
  auto key_of_rank() const {
    return [this](int32_t rank) { return pair_key(merges_[rank].left, merges_[rank].right); };
  }

  void add_merges(Strings merges);
  Join join(const Symbol& left, const Symbol& right) const;
  void encode_word(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;
  void merge_and_emit(Scratch& scratch, std::vector<int32_t>& ids) const;

  const TokenTable& table_;
  std::vector<float> scores_;
  std::vector<Merge> merges_;  // the best first
  HashIndex ranks_;
  bool by_merges_;
  // Which two characters are neighbours in some token. A word is cut between all others, which keeps the
  // time linear; a collision only loses a cut.
  std::bitset<size_t{1} << kNeighbourBits> neighbours_;
  Options options_;
};

}  // namespace framework::text
