#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace framework::text {

// A context-free grammar over bytes and whole tokens. Rule 0 is the start. Immutable once built.
struct Grammar {
  enum Kind : uint32_t { kEnd, kBytes, kRule, kTokens };
  struct Symbol {
    Kind kind;
    uint32_t first, last;  // a range of bytes; or in `first`, the index of a rule or of a set of tokens
  };
  using Ranges = std::vector<std::pair<uint32_t, uint32_t>>;  // inclusive
  using Alternative = std::vector<std::array<uint32_t, 3>>;

  // Throws std::invalid_argument for a symbol that names nothing.
  Grammar(const std::vector<std::vector<Alternative>>& rules, std::vector<Ranges> token_sets);

  static bool holds(const Ranges& ranges, uint32_t token);

  std::vector<Symbol> symbols;                // every alternative, each closed by kEnd
  std::vector<std::vector<uint32_t>> starts;  // by rule, where its alternatives begin
  std::vector<Ranges> token_sets;
  std::array<uint8_t, 256> byte_class{};  // bytes that no symbol tells apart share one
  size_t n_classes = 0;
};

// A grammar as a deterministic automaton, whose states are made when they are first reached.
//
// A state is a set of items: a place in the grammar, and the frame that says where to go when its rule ends.
// Callers of one rule share a frame, as in a GLL parser, so ambiguity and left recursion take polynomial
// time. Equal frames and states get one number, so a text that comes back to a like place costs a look-up.
class Automaton {
 public:
  using State = uint32_t;
  static constexpr State kDead = 0;

  explicit Automaton(const Grammar& grammar);

  State start() const { return start_; }
  State after_byte(State state, uint8_t byte) {
    const State known = transitions_[state * n_classes_ + byte_class_[byte]];
    return known == kUnknown ? add_transition(state, byte) : known;
  }
  // Where the token leads as a whole, together with where its bytes led.
  State after_token(State state, uint32_t token, State after_bytes);

  bool accepts(State state) const { return states_[state].accepts; }
  bool can_continue(State state) const { return !states_[state].items->empty(); }
  std::vector<uint32_t> awaited_token_sets(State state) const;

  size_t bytes_used() const { return 8 * n_stored_ + 4 * transitions_.size(); }
  // Making states throws std::runtime_error once it has taken this many more steps.
  void allow_steps(int64_t steps) { steps_left_ = steps; }

 private:
  using Item = uint64_t;  // place << 32 | frame
  using Items = std::vector<Item>;
  struct Hash {
    size_t operator()(const Items& items) const;
  };
  struct Info {
    const Items* items;  // those that wait for a byte or a token
    bool accepts;
  };
  // The frame of a rule that begins at the present position, which may still gain callers.
  struct OpenFrame {
    Items returns;
    bool has_ended = false, is_visited = false;
    uint32_t number = kUnknown;
  };

  static constexpr uint32_t kUnknown = UINT32_MAX, kOpen = 1u << 31, kOutermost = 0;
  static Item item(uint32_t place, uint32_t frame) { return Item{place} << 32 | frame; }
  static uint32_t place_of(Item item) { return item >> 32; }
  static uint32_t frame_of(Item item) { return uint32_t(item); }
  const Grammar::Symbol& symbol_of(Item item) const { return grammar_.symbols[place_of(item)]; }

  State add_transition(State state, uint8_t byte);
  State closure(Items pending, bool accepts);
  void close_frame(uint32_t index);
  void close_frames_of(Items& items) const;

  const Grammar& grammar_;
  const std::array<uint8_t, 256> byte_class_;
  const size_t n_classes_;
  std::vector<Info> states_;
  std::vector<State> transitions_;
  std::unordered_map<Items, State, Hash> state_numbers_[2];  // by whether they accept
  std::vector<Items> frames_;
  std::unordered_map<Items, uint32_t, Hash> frame_numbers_;
  std::vector<OpenFrame> open_;
  size_t n_stored_ = 0;
  int64_t steps_left_ = INT64_MAX;
  State start_;
};

}  // namespace framework::text
