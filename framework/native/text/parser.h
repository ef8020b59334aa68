#pragma once

#include <memory>
#include <string>

#include "automaton.h"
#include "token_trie.h"

namespace framework::text {

// Follows one text through a grammar, a token at a time. For one thread at a time.
class Parser {
 public:
  // `opaque` tokens match only as a whole, never by their bytes. One of the `ends` has to come last.
  Parser(const TokenTrie& trie, const Grammar& grammar, Grammar::Ranges opaque, std::vector<uint32_t> ends);

  // A bit for each token that may come next. It stays valid until the next call.
  const std::vector<uint32_t>& allowed();
  // Whether the grammar takes the token. If not, it takes nothing more.
  bool push(uint32_t token);
  // The bytes that have to come next, up to `most` of them.
  std::string forced(size_t most);

  bool is_satisfied() const { return automaton_->accepts(state_); }
  bool is_complete() const { return !automaton_->can_continue(state_); }

 private:
  using Mask = std::vector<uint32_t>;

  Automaton::State after(Automaton::State state, uint32_t token);
  bool takes_all_plain_tokens();
  void allow_bytes(const std::vector<TokenTrie::Node>& tree, Mask& mask);
  void set(Mask& mask, const Grammar::Ranges& ranges, bool value) const;
  void forget_unused_states();

  const TokenTrie& trie_;
  const Grammar& grammar_;
  Grammar::Ranges opaque_;
  std::vector<uint32_t> ends_, history_;
  std::unique_ptr<Automaton> automaton_;
  Automaton::State state_;
  std::unordered_map<Automaton::State, Mask> masks_;
};

}  // namespace framework::text
