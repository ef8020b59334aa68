// Finds repeated runs of tokens, in linear time.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/arrays.h"

namespace framework {
namespace {

using Ids = std::vector<int32_t>;

// For each position of `text`, how many tokens from there on match the start of `pattern`: the Z algorithm.
Ids match_lengths(const Ids& pattern, const Ids& text) {
  Ids joined = pattern;
  joined.push_back(-1);
  joined.insert(joined.end(), text.begin(), text.end());
  const int32_t n = joined.size();
  Ids lengths(n);
  for (int32_t i = 1, left = 0, right = 0; i < n; ++i) {
    int32_t& length = lengths[i] = i < right ? std::min(right - i, lengths[i - left]) : 0;
    while (i + length < n && joined[length] == joined[i + length]) ++length;
    if (i + length > right) left = i, right = i + length;
  }
  return {lengths.begin() + pattern.size() + 1, lengths.end()};
}

// The first position from `first` on at which most of `pattern`'s start recurs in `text`, and how much does.
std::pair<size_t, size_t> longest_match(const Ids& pattern, const Ids& text, size_t first) {
  if (first >= text.size()) return {first, 0};
  const Ids lengths = match_lengths(pattern, text);
  const auto found = std::max_element(lengths.begin() + first, lengths.end());
  return {found - lengths.begin(), *found};
}

// The tokens that would extend a repeat of `least` tokens or more, with its length, counted up to `most`.
std::map<int32_t, int32_t> repeats(Ids history, int32_t least, int32_t most) {
  std::ranges::reverse(history);
  const size_t reach = std::min<size_t>(std::max(most, 0), history.size());
  const Ids lengths = match_lengths({history.begin(), history.begin() + reach}, history);
  std::map<int32_t, int32_t> found;
  for (size_t i = 1; i < lengths.size(); ++i) {
    if (lengths[i] < least) continue;
    int32_t& longest = found[history[i - 1]];
    longest = std::max(longest, lengths[i]);
  }
  return found;
}

// A growing text that finds where its end has come before.
class EarlierMatches {
 public:
  EarlierMatches(Ids tokens, int32_t longest) : tokens_(std::move(tokens)), longest_(longest) {}

  // After one more token: the position that follows the longest earlier match, the latest of equals, and the
  // match's length.
  std::pair<int32_t, int32_t> push(int32_t token) {
    const int32_t last = tokens_.size();
    tokens_.push_back(token);
    std::pair<int32_t, int32_t> best = {0, 0};
    for (auto at = tokens_.rbegin();
         best.second < longest_ && (at = std::find(at + 1, tokens_.rend(), token)) != tokens_.rend();) {
      const int32_t end = tokens_.rend() - at;
      int32_t length = 1;
      while (length < std::min(longest_, end) && at[length] == tokens_[last - length]) ++length;
      if (length > best.second) best = {end, length};
    }
    return best;
  }

 private:
  Ids tokens_;
  int32_t longest_;
};

}  // namespace

void bind_matching(nb::module_& module) {
  module.def("longest_match", longest_match);
  module.def("repeats", repeats);
  nb::class_<EarlierMatches>(module, "EarlierMatches")
      .def(nb::init<Ids, int32_t>())
      .def("push", &EarlierMatches::push);
}

}  // namespace framework
