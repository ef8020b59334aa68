#include "automaton.h"

#include <algorithm>
#include <stdexcept>

namespace framework::text {

namespace {
constexpr size_t kOverhead = 12;  // of a stored list, in items
}

Grammar::Grammar(const std::vector<std::vector<Alternative>>& rules, std::vector<Ranges> sets)
    : token_sets(std::move(sets)) {
  if (rules.empty()) throw std::invalid_argument("a grammar needs a rule");
  std::array<bool, 257> begins_class{};
  for (const auto& alternatives : rules) {
    starts.emplace_back();
    for (const Alternative& alternative : alternatives) {
      starts.back().push_back(symbols.size());
      for (auto [kind, first, last] : alternative) {
        const bool is_valid = kind == kBytes  ? first <= last && last < 256
                              : kind == kRule ? first < rules.size()
                                              : kind == kTokens && first < token_sets.size();
        if (!is_valid) throw std::invalid_argument("a symbol of the grammar names nothing");
        if (kind == kBytes) begins_class[first] = begins_class[last + 1] = true;
        symbols.push_back({Kind(kind), first, last});
      }
      symbols.push_back({kEnd, 0, 0});
    }
  }
  for (int byte = 1; byte < 256; ++byte) byte_class[byte] = byte_class[byte - 1] + begins_class[byte];
  n_classes = byte_class[255] + 1;
}

bool Grammar::holds(const Ranges& ranges, uint32_t token) {
  return std::ranges::any_of(ranges,
                             [&](auto range) { return range.first <= token && token <= range.second; });
}

size_t Automaton::Hash::operator()(const Items& items) const {
  uint64_t hash = 0;
  for (Item each : items) hash = (hash ^ hash >> 29 ^ each) * 0x9E3779B97F4A7C15u;
  return hash;
}

Automaton::Automaton(const Grammar& grammar)
    : grammar_(grammar), byte_class_(grammar.byte_class), n_classes_(grammar.n_classes), frames_(1) {
  closure({}, false);  // kDead
  Items first;
  for (uint32_t place : grammar.starts[0]) first.push_back(item(place, kOutermost));
  start_ = closure(std::move(first), false);
}

Automaton::State Automaton::add_transition(State state, uint8_t byte) {
  Items moved;
  steps_left_ -= states_[state].items->size() / 16;
  for (Item each : *states_[state].items) {
    const Grammar::Symbol& symbol = symbol_of(each);
    if (symbol.kind == Grammar::kBytes && symbol.first <= byte && byte <= symbol.last) {
      moved.push_back(item(place_of(each) + 1, frame_of(each)));
    }
  }
  const State next = moved.empty() ? kDead : closure(std::move(moved), false);
  return transitions_[state * n_classes_ + byte_class_[byte]] = next;
}

Automaton::State Automaton::after_token(State state, uint32_t token, State after_bytes) {
  Items moved;
  for (Item each : *states_[state].items) {
    if (symbol_of(each).kind != Grammar::kTokens) continue;
    if (Grammar::holds(grammar_.token_sets[symbol_of(each).first], token)) {
      moved.push_back(item(place_of(each) + 1, frame_of(each)));
    }
  }
  if (moved.empty()) return after_bytes;
  moved.insert(moved.end(), states_[after_bytes].items->begin(), states_[after_bytes].items->end());
  return closure(std::move(moved), accepts(after_bytes));
}

std::vector<uint32_t> Automaton::awaited_token_sets(State state) const {
  std::unordered_set<uint32_t> sets;
  for (Item each : *states_[state].items) {
    if (symbol_of(each).kind == Grammar::kTokens) sets.insert(symbol_of(each).first);
  }
  return {sets.begin(), sets.end()};
}

Automaton::State Automaton::closure(Items pending, bool accepts) {
  Items waiting;
  std::unordered_set<Item> seen;
  std::unordered_map<uint32_t, uint32_t> open_by_rule;
  open_.clear();
  auto begin_rule = [&](uint32_t rule, uint32_t frame) {
    for (uint32_t place : grammar_.starts[rule]) pending.push_back(item(place, frame));
  };
  while (!pending.empty()) {
    if (--steps_left_ < 0) throw std::runtime_error("it is too ambiguous to follow");
    const Item current = pending.back();
    pending.pop_back();
    if (!seen.insert(current).second) continue;
    const Grammar::Symbol& symbol = symbol_of(current);
    const uint32_t next = place_of(current) + 1, frame = frame_of(current);
    if (symbol.kind == Grammar::kEnd) {
      accepts |= frame == kOutermost;
      if (frame & kOpen) open_[frame ^ kOpen].has_ended = true;
      const Items& returns = frame & kOpen ? open_[frame ^ kOpen].returns : frames_[frame];
      pending.insert(pending.end(), returns.begin(), returns.end());
    } else if (symbol.kind != Grammar::kRule) {
      waiting.push_back(current);
    } else if (grammar_.symbols[next].kind == Grammar::kEnd) {
      begin_rule(symbol.first, frame);  // a tail call, so that a repetition comes back to the same state
    } else {
      const auto [entry, is_new] = open_by_rule.try_emplace(symbol.first, open_.size());
      if (is_new) {
        open_.emplace_back();
        begin_rule(symbol.first, entry->second | kOpen);
      }
      OpenFrame& called = open_[entry->second];
      called.returns.push_back(item(next, frame));
      if (called.has_ended) pending.push_back(item(next, frame));
    }
  }

  for (Item each : waiting) {
    if (frame_of(each) & kOpen) close_frame(frame_of(each) ^ kOpen);
  }
  close_frames_of(waiting);
  const auto [entry, is_new] = state_numbers_[accepts].try_emplace(std::move(waiting), states_.size());
  if (is_new) {
    states_.push_back({&entry->first, accepts});
    transitions_.resize(states_.size() * n_classes_, kUnknown);
    n_stored_ += entry->first.size() + kOverhead;
  }
  return entry->second;
}

// Numbers a frame after those that it returns to. One that returns to itself gets a new number in advance.
void Automaton::close_frame(uint32_t first) {
  std::vector<std::pair<uint32_t, size_t>> path;  // a frame, and how many of its returns have been seen
  auto visit = [&](uint32_t index) {
    OpenFrame& frame = open_[index];
    if (!frame.is_visited) {
      frame.is_visited = true;
      path.emplace_back(index, 0);
    } else if (frame.number == kUnknown) {
      frame.number = frames_.size();
      frames_.emplace_back();
    }
  };
  for (visit(first); !path.empty();) {
    OpenFrame& frame = open_[path.back().first];
    if (path.back().second < frame.returns.size()) {
      const uint32_t outer = frame_of(frame.returns[path.back().second++]);
      if (outer & kOpen) visit(outer ^ kOpen);
      continue;
    }
    path.pop_back();
    close_frames_of(frame.returns);
    if (frame.number == kUnknown) {
      const auto [entry, is_new] = frame_numbers_.try_emplace(frame.returns, frames_.size());
      frame.number = entry->second;
      if (!is_new) continue;
      frames_.emplace_back();
    }
    n_stored_ += 2 * (frame.returns.size() + kOverhead);
    frames_[frame.number] = std::move(frame.returns);
  }
}

void Automaton::close_frames_of(Items& items) const {
  for (Item& each : items) {
    if (frame_of(each) & kOpen) each = item(place_of(each), open_[frame_of(each) ^ kOpen].number);
  }
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace framework::text
