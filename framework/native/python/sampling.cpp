// What sampling and scoring need of a whole vocabulary, without sorting it.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "framework/graph.h"
#include "python/arrays.h"
#include "python/sampling_passes.h"

namespace framework {
namespace {

// The tokens that may still be chosen, in the order of their ids, with their scores.
class Candidates {
 public:
  Candidates() = default;
  Candidates(const Candidates&) = delete;
  ~Candidates() { PyBuffer_Release(&logits_); }

  // Borrows `logits`, and never writes to them. False if one is NaN or infinitely large.
  bool reset(nb::handle logits) {
    // The bare buffer protocol, as nanobind's arrays cost a noticeable share of a small model's token.
    Py_buffer next;
    if (PyObject_GetBuffer(logits.ptr(), &next, PyBUF_SIMPLE) != 0) throw nb::python_error();
    if (next.itemsize != sizeof(float) || next.len == 0) {
      PyBuffer_Release(&next);
      throw Error("logits must be float32");
    }
    PyBuffer_Release(&logits_);
    logits_ = next;
    n_vocab_ = next.len / sizeof(float);
    scores_ = {static_cast<const float*>(next.buf), n_vocab_};
    ids_.clear();
    return survey() && best_ < INFINITY;
  }

  void write(const Array<float>& out) const {
    if (out.size() != n_vocab_) throw Error("the array does not fit the vocabulary");
    std::ranges::fill(span_of(out), kRemoved);
    for (size_t i = 0; i < size(); ++i) out.data()[id(i)] = scores_[i];
  }

  void allow(const Array<const uint32_t>& bits) {
    if (!ids_.empty() || bits.size() * 32 < n_vocab_) throw Error("a mask needs the whole vocabulary");
    apply_mask(bits.data(), size(), own());
    survey();
  }

  void add(const Ids& tokens, const std::vector<float>& amounts) {
    if (tokens.size() != amounts.size()) throw Error("each token needs an amount");
    for (size_t i = 0; i < tokens.size(); ++i) change(tokens[i], [&](float x) { return x + amounts[i]; });
    survey();
  }

  void penalise(const Ids& seen, float factor, float presence, float frequency) {
    counts_.resize(n_vocab_);
    for (int32_t token : seen) counts_[checked(token)] = 0;
    for (int32_t token : seen) ++counts_[token];
    for (int32_t token : seen) {
      if (const int count = std::exchange(counts_[token], 0)) {
        change(token,
               [&](float x) { return (x > 0 ? x / factor : x * factor) - presence - count * frequency; });
      }
    }
    survey();
  }

  void temperature(float value) {
    if (empty()) return;
    float* scores = own();
    const float scale = 1 / std::max(value, 1e-30f), best = best_;
    for (size_t i = 0, n = size(); i < n; ++i) scores[i] = (scores[i] - best) * scale;
    survey();
  }

  // Puts the scores on a parabola, which brings good tokens closer to the best and takes poor ones further.
  void smooth(float factor) {
    if (empty()) return;
    float* scores = own();
    const float steepness = std::max(factor, 1e-30f), best = best_;
    for (size_t i = 0, n = size(); i < n; ++i)
      scores[i] = -steepness * (scores[i] - best) * (scores[i] - best);
    survey();
  }

  // The entropy, as a share of the most that so many tokens can have.
  double uncertainty() {
    const double count = empty() ? 0 : count_left(scores_.data(), size());
    if (count < 2) return 0;
    const double mass = total();
    const double entropy =
        std::log(mass) + weighted_depth(scores_.data(), weights_.data(), size(), best_) / mass;
    return std::clamp(entropy / std::log(count), 0., 1.);
  }

  void top_n_sigma(double sigmas) {
    if (empty()) return;
    const double floor = best_ - sigmas * standard_deviation(scores_.data(), size(), best_);
    keep(at_least(std::max<double>(floor, std::numeric_limits<float>::lowest())));
  }

  void top_k(size_t k) {
    if (empty() || k == 0 || k >= size()) return;
    if (k <= peaks_.size() / 2 || size() <= kChunk) return keep(select(k));
    weights_.assign(size(), 1);
    keep_nearest(best_, k);
  }

  void top_p(double p) {
    if (!empty()) keep_nearest(best_, p * total());
  }

  void typical(double p) {
    if (empty()) return;
    const double mass = total();
    keep_nearest(best_ - weighted_depth(scores_.data(), weights_.data(), size(), best_) / mass, p * mass);
  }

  void min_p(double p) {
    if (!empty()) keep(at_least(best_ + std::log(std::min(p, 1.))));
  }

  void top_a(double a) { min_p(a / total()); }
  void min_probability(double p) { min_p(p * total()); }

  void tail_free(double z) {
    for (size_t count = 256; !empty(); count *= 4) {
      const Ids head = best(count);
      if (head.size() <= 2) return;
      const auto weight = [&](size_t i) -> double { return quick_exp(scores_[head[i]] - best_); };
      std::vector<double> bend(head.size() - 2);
      for (size_t i = 0; i < bend.size(); ++i)
        bend[i] = std::abs(weight(i) - 2 * weight(i + 1) + weight(i + 2));
      std::partial_sum(bend.begin(), bend.end(), bend.begin());
      // In a dense tail neighbouring gaps differ by a gap on average, and the gaps add up to where it starts.
      const double tail = head.size() == count ? weight(count - 1) : 0;
      const size_t cut = std::ranges::upper_bound(bend, z * (bend.back() + tail)) - bend.begin();
      if (cut < bend.size()) return top_k(std::max<size_t>(cut, 1));
      if (head.size() < count) return;
    }
  }

  void exclude_top(double threshold) {
    if (empty()) return;
    Ids top = at_least(best_ + std::log(threshold * total()));
    if (top.size() < 2) return;
    top.erase(std::ranges::max_element(top, Better{scores_.data()}));
    float* scores = own();
    for (int32_t index : top) scores[index] = kRemoved;
    survey();
  }

  // Mirostat 1: fits Zipf's law to the head, and keeps as many tokens as give a surprise of `mu` bits.
  void zipf_top_k(double mu) {
    const Ids head = best(100);
    double products = 0, squares = 0;
    for (size_t i = 0; i + 1 < head.size(); ++i) {
      const double step = std::log((i + 2.) / (i + 1));
      products += step * (scores_[head[i]] - scores_[head[i + 1]]);
      squares += step * step;
    }
    const double s = products / squares;
    const double k = std::pow((s - 1) * std::exp2(mu) / (1 - std::pow(n_vocab_, 1 - s)), 1 / s);
    if (k < size()) top_k(std::max(k, 1.));
  }

  // A race in which each token runs for an exponential time over its probability: the Gumbel-max trick. The
  // times depend only on the seed, the position and the token, so a draft with similar logits draws alike.
  // The winner, the runner-up and the logarithm of the lead; -1 where there is no token.
  std::tuple<int32_t, int32_t, double> draw(uint64_t seed, uint64_t position) {
    if (empty() || size() == 1) return {empty() ? -1 : id(0), -1, INFINITY};
    total();
    const uint64_t key = scrambled(scrambled(seed) + position);
    std::pair<double, int32_t> first = {0, -1}, second = first;  // a speed and its token
    for (size_t start = 0; start < size(); start += kChunk) {
      const size_t end = std::min(size(), start + kChunk);
      if (ids_.empty() && !may_outrun(&weights_[start], start, end - start, key, second.first)) continue;
      for (size_t i = start; i < end; ++i) {
        const double share = (noise(key, id(i)) + 0.5) * 0x1p-31;
        if (weights_[i] <= second.first * share) continue;  // as the time is longer than the share
        second = std::max(second, {weights_[i] / -std::log1p(-share), id(i)});
        if (second > first) std::swap(first, second);
      }
    }
    return {first.second, second.second, std::log(first.first / second.first)};
  }

  // As `draw`, without chance.
  std::tuple<int32_t, int32_t, double> leaders() {
    const Ids top = best(2);
    if (top.size() < 2) return {top.empty() ? -1 : id(top[0]), -1, INFINITY};
    return {id(top[0]), id(top[1]), scores_[top[0]] - scores_[top[1]]};
  }

  double log_probability(int32_t token) {
    const int64_t at = index(token);
    return at < 0 || empty() ? kRemoved : double(scores_[at]) - best_ - std::log(total());
  }

  std::vector<std::pair<int32_t, double>> likeliest(size_t count) {
    std::vector<std::pair<int32_t, double>> found;
    for (int32_t at : best(count)) found.emplace_back(id(at), log_probability(id(at)));
    return found;
  }

 private:
  struct Better {
    const float* scores;
    bool operator()(int32_t a, int32_t b) const {
      return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
    }
  };

  size_t size() const { return scores_.size(); }
  bool empty() const { return !std::isfinite(best_); }
  int32_t id(size_t at) const { return ids_.empty() ? at : ids_[at]; }

  int32_t checked(int32_t token) const {
    if (token < 0 || size_t(token) >= n_vocab_) throw Error("a token id is outside the vocabulary");
    return token;
  }

  int64_t index(int32_t token) const {
    if (ids_.empty()) return checked(token);
    const auto found = std::ranges::lower_bound(ids_, token);
    return found != ids_.end() && *found == token ? found - ids_.begin() : -1;
  }

  float* own() {
    if (scores_.data() != owned_.data()) owned_.assign(scores_.begin(), scores_.end());
    scores_ = owned_;
    return owned_.data();
  }

  template <class Change>
  void change(int32_t token, Change changed) {
    if (const int64_t at = index(token); at >= 0) own()[at] = changed(scores_[at]);
  }

  // Follows every change to the scores.
  bool survey() {
    peaks_.resize((size() + kChunk - 1) / kChunk);
    const bool sound = find_peaks(scores_.data(), size(), peaks_.data());
    best_ = sound ? std::ranges::max(peaks_) : NAN;
    total_ = 0;
    return sound;
  }

  // Of `weights_`, which it fills with probabilities relative to the best token's.
  double total() {
    if (total_ == 0) {
      weights_.resize(size());
      total_ = exponentiate(scores_.data(), size(), best_, weights_.data());
    }
    return total_;
  }

  Ids& at_least(float floor) {
    floor = std::max(floor, std::numeric_limits<float>::lowest());
    Ids& found = ranked_;
    found.clear();
    for (size_t chunk = 0; chunk < peaks_.size(); ++chunk) {
      if (peaks_[chunk] < floor) continue;
      int32_t hits[kChunk], count = 0;
      for (size_t i = chunk * kChunk, end = std::min(size(), i + kChunk); i < end; ++i) {
        hits[count] = i;
        count += scores_[i] >= floor;
      }
      found.insert(found.end(), hits, hits + count);
    }
    return found;
  }

  // The indices of up to `count` of the best, in ascending order. Among equals the lower id is better.
  Ids select(size_t count) {
    if (count == 0 || empty()) return {};
    float floor = count == 1 ? best_ : kRemoved;
    if (count > 1 && count <= peaks_.size()) {
      // If that many groups of tokens reach a peak, that many tokens do. Fewer groups are quicker to rank.
      keys_ = peaks_;
      for (size_t half; (half = keys_.size() / 2) >= 2 * count; keys_.resize(half)) {
        for (size_t i = 0; i < half; ++i) keys_[i] = std::max(keys_[i], keys_[half + i]);
      }
      std::ranges::nth_element(keys_, keys_.begin() + count - 1, std::greater());
      floor = keys_[count - 1];
    }
    Ids found = at_least(floor);
    if (found.size() > count) {
      const Better better{scores_.data()};
      std::ranges::nth_element(ranked_, ranked_.begin() + count - 1, better);
      std::erase_if(found, [&](int32_t at) { return better(ranked_[count - 1], at); });
    }
    return found;
  }

  Ids best(size_t count) {
    Ids found = select(count);
    std::ranges::sort(found, Better{scores_.data()});
    return found;
  }

  // Keeps the fewest tokens, those with scores nearest `centre` first, whose `weights_` reach `target`.
  void keep_nearest(float centre, double target) {
    keys_.resize(size());
    distances(scores_.data(), size(), centre, keys_.data());
    // Bisection narrows down where the cut is, so that only the tokens around it need sorting.
    float low = 0, high = INFINITY;
    double mass = 0;
    for (int round = 0; size() > kChunk && round < 16 && high - low > 0.07f; ++round) {
      const float middle = high == INFINITY ? 2 * low + 4 : (low + high) / 2;
      const double below = mass_below(keys_.data(), weights_.data(), size(), middle);
      if (below < target || below == 0) {
        low = middle, mass = below;
      } else {
        high = middle;
      }
    }
    Ids kept, &edge = ranked_;
    kept.reserve(kChunk);
    edge.clear();
    indices_below(keys_.data(), size(), high, kept);
    std::ranges::copy_if(kept, std::back_inserter(edge), [&](int32_t at) { return keys_[at] >= low; });
    const auto rank = [&](int32_t at) { return std::pair(keys_[at], at); };
    std::ranges::sort(edge, {}, rank);
    for (int32_t last : edge) {
      if ((mass += weights_[last]) < target) continue;
      std::erase_if(kept, [&](int32_t at) { return rank(at) > rank(last); });
      break;
    }
    keep(kept);
  }

  // `indices` are in ascending order.
  void keep(const Ids& indices) {
    if (indices.empty()) return void(survey());
    owned_.resize(std::max(owned_.size(), indices.size()));
    const bool whole = ids_.empty();
    if (whole) ids_ = indices;
    for (size_t i = 0; i < indices.size(); ++i) {
      owned_[i] = scores_[indices[i]];
      if (!whole) ids_[i] = ids_[indices[i]];
    }
    ids_.resize(indices.size());
    owned_.resize(indices.size());
    scores_ = owned_;
    survey();
  }

  Py_buffer logits_ = {};
  std::span<const float> scores_;  // the logits until something changes, then `owned_`
  std::vector<float> owned_, peaks_, weights_, keys_;
  Ids ids_;  // empty while every token has its place in `scores_`
  Ids counts_, ranked_;
  size_t n_vocab_ = 0;
  float best_ = kRemoved;
  double total_ = 0;
};

}  // namespace

void bind_sampling(nb::module_& module) {
  nb::class_<Candidates>(module, "Candidates")
      .def(nb::init<>())
      .def("reset", &Candidates::reset)
      .def("write", &Candidates::write, nb::arg().noconvert())
      .def("allow", &Candidates::allow)
      .def("add", &Candidates::add)
      .def("penalise", &Candidates::penalise)
      .def("temperature", &Candidates::temperature)
      .def("smooth", &Candidates::smooth)
      .def("uncertainty", &Candidates::uncertainty)
      .def("top_n_sigma", &Candidates::top_n_sigma)
      .def("top_k", &Candidates::top_k)
      .def("top_p", &Candidates::top_p)
      .def("typical", &Candidates::typical)
      .def("min_p", &Candidates::min_p)
      .def("top_a", &Candidates::top_a)
      .def("min_probability", &Candidates::min_probability)
      .def("tail_free", &Candidates::tail_free)
      .def("exclude_top", &Candidates::exclude_top)
      .def("zipf_top_k", &Candidates::zipf_top_k)
      .def("draw", &Candidates::draw)
      .def("leaders", &Candidates::leaders)
      .def("log_probability", &Candidates::log_probability)
      .def("likeliest", &Candidates::likeliest);
}

}  // namespace framework
