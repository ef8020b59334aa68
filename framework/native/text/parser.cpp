#include "parser.h"

#include <algorithm>
#include <stdexcept>

namespace framework::text {

namespace {

constexpr size_t kMostStateBytes = 64 << 20, kMostMaskBytes = 8 << 20, kMostPlainStates = 8;
constexpr int64_t kMostSteps = 20'000'000;  // for one token: a second or two

bool has(const std::vector<uint32_t>& mask, uint32_t token) { return mask[token / 32] >> token % 32 & 1; }
void add(std::vector<uint32_t>& mask, uint32_t token) { mask[token / 32] |= 1u << token % 32; }
void remove(std::vector<uint32_t>& mask, uint32_t token) { mask[token / 32] &= ~(1u << token % 32); }

}  // namespace

Parser::Parser(const TokenTrie& trie, const Grammar& grammar, Grammar::Ranges opaque,
               std::vector<uint32_t> ends)
    : trie_(trie),
      grammar_(grammar),
      opaque_(std::move(opaque)),
      ends_(std::move(ends)),
      automaton_(std::make_unique<Automaton>(grammar)),
      state_(automaton_->start()) {
  std::erase_if(ends_, [&](uint32_t token) { return token >= trie.size(); });
}

const std::vector<uint32_t>& Parser::allowed() {
  if (auto known = masks_.find(state_); known != masks_.end()) return known->second;
  if (automaton_->bytes_used() > kMostStateBytes) forget_unused_states();
  if (masks_.size() * trie_.mask_words() * 4 > kMostMaskBytes) masks_.clear();
  automaton_->allow_steps(kMostSteps);

  Mask mask(trie_.mask_words());
  if (takes_all_plain_tokens()) {
    mask = trie_.plain_mask;
  } else {
    allow_bytes(trie_.plain, mask);
  }
  allow_bytes(trie_.others, mask);
  for (auto [token, twin] : trie_.twins) {
    if (has(mask, twin)) add(mask, token);
  }
  set(mask, opaque_, false);
  for (uint32_t index : automaton_->awaited_token_sets(state_)) set(mask, grammar_.token_sets[index], true);
  for (uint32_t token : ends_) {
    if (has(mask, token) && !automaton_->accepts(after(state_, token))) remove(mask, token);
  }
  return masks_[state_] = std::move(mask);
}

// May say no in error, where plain texts lead to many states.
bool Parser::takes_all_plain_tokens() {
  using States = std::vector<Automaton::State>;
  auto include = [](States& states, Automaton::State state) {
    if (std::ranges::find(states, state) == states.end()) states.push_back(state);
    return state != Automaton::kDead && states.size() <= kMostPlainStates;
  };
  States reached{state_};
  for (size_t count = 0; count < TokenTrie::kLongestPlain; ++count) {
    States further;
    for (const TokenTrie::Spelling& spelling : TokenTrie::kPlainCharacters) {
      States from = reached;
      for (size_t at = 0; at < spelling.length; ++at) {
        States within;
        States& to = at + 1 == spelling.length ? further : within;
        for (Automaton::State state : from) {
          for (int byte = spelling.ranges[at].first; byte <= spelling.ranges[at].second; ++byte) {
            if (!include(to, automaton_->after_byte(state, byte))) return false;
          }
        }
        from = std::move(within);
      }
    }
    if (further == reached) break;
    reached = std::move(further);
  }
  return true;
}

void Parser::allow_bytes(const std::vector<TokenTrie::Node>& tree, Mask& mask) {
  Automaton& automaton = *automaton_;
  std::vector<Automaton::State> states(trie_.longest + 1, state_);  // by depth
  const TokenTrie::Node* nodes = tree.data();
  for (size_t at = 0, count = tree.size(); at < count;) {
    const TokenTrie::Node& node = nodes[at];
    const Automaton::State next = automaton.after_byte(states[node.depth], node.byte);
    if (next == Automaton::kDead) {
      at = node.after;
    } else {
      states[node.depth + 1] = next;
      add(mask, node.token);
      ++at;
    }
  }
  remove(mask, trie_.size());
}

void Parser::set(Mask& mask, const Grammar::Ranges& ranges, bool value) const {
  for (auto [first, last] : ranges) {
    for (uint32_t token = first; token <= last && token < trie_.size(); ++token) {
      (value ? add : remove)(mask, token);
    }
  }
}

bool Parser::push(uint32_t token) {
  if (token >= trie_.size()) throw std::out_of_range("there is no such token");
  automaton_->allow_steps(kMostSteps);
  state_ = after(state_, token);
  history_.push_back(token);
  return state_ != Automaton::kDead;
}

std::string Parser::forced(size_t most) {
  automaton_->allow_steps(kMostSteps);
  std::string text;
  for (Automaton::State state = state_; text.size() < most && !automaton_->accepts(state);) {
    int only = -1;
    for (int byte = 0; byte < 256; ++byte) {
      if (automaton_->after_byte(state, byte) == Automaton::kDead) continue;
      if (only >= 0) return text;
      only = byte;
    }
    if (only < 0) break;
    text.push_back(only);
    state = automaton_->after_byte(state, only);
  }
  return text;
}

Automaton::State Parser::after(Automaton::State state, uint32_t token) {
  const bool is_text = !trie_.pieces[token].empty() && !Grammar::holds(opaque_, token);
  Automaton::State next = is_text ? state : Automaton::kDead;
  for (char byte : trie_.pieces[token]) next = automaton_->after_byte(next, byte);
  return automaton_->after_token(state, token, next);
}

// Most states were made only to try a token, so reading the text again leaves few.
void Parser::forget_unused_states() {
  masks_.clear();
  automaton_ = std::make_unique<Automaton>(grammar_);
  state_ = automaton_->start();
  for (uint32_t token : history_) state_ = after(state_, token);
  if (automaton_->bytes_used() > kMostStateBytes / 2)
    throw std::runtime_error("it is too ambiguous to follow");
}

}  // namespace framework::text
