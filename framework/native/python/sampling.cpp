// The pass over the whole vocabulary that sampling starts with; numpy's takes several percent of a token.
#include <algorithm>
#include <cmath>
#include <vector>

#include "framework/graph.h"
#include "python/arrays.h"

namespace framework {
namespace {

// Fills `ids` with the indices of the largest logits, best first and the lower index first among equals.
// False if a logit is NaN.
bool top_k(const Array<const float>& logits, const Array<int64_t>& ids) {
  const size_t k = ids.size(), n = logits.size();
  if (k == 0 || k > n) throw Error("top_k is outside the vocabulary");
  const float* values = logits.data();
  const auto better = [values](int32_t a, int32_t b) {
    return values[a] > values[b] || (values[a] == values[b] && a < b);
  };
  std::vector<int32_t> kept;
  float floor = NAN;  // nothing at or below it can be among the best; NaN until k are known
  constexpr size_t kChunk = 64;
  for (size_t first = 0; first < n; first += kChunk) {
    const size_t end = std::min(n, first + kChunk);
    int above = 0;
    for (size_t i = first; i < end; ++i) above += !(values[i] <= floor);
    if (above == 0) continue;
    for (size_t i = first; i < end; ++i) {
      if (std::isnan(values[i])) return false;
      if (!(values[i] <= floor)) kept.push_back(i);
    }
    if (kept.size() < 2 * k) continue;
    std::nth_element(kept.begin(), kept.begin() + k - 1, kept.end(), better);
    kept.resize(k);
    floor = values[kept.back()];
  }
  std::sort(kept.begin(), kept.end(), better);
  std::copy_n(kept.begin(), k, ids.data());
  return true;
}

}  // namespace

void bind_sampling(nb::module_& module) { module.def("top_k", top_k); }

}  // namespace framework
