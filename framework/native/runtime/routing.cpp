#include "runtime/routing.h"

#include <cmath>
#include <numeric>

#include "runtime/elementwise.h"

namespace framework {
namespace {

constexpr float kTiny = 1e-20f;  // added to a sum of shares, which sigmoids can bring to 0

void softmax(float* x, int64_t count) {
  const float top = *std::max_element(x, x + count);
  float sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += x[i] = std::exp(x[i] - top);
  for (int64_t i = 0; i < count; ++i) x[i] /= sum;
}

// The places of the `count` highest, in order. They are distinct even among NaN, and of equals the first
// wins.
void highest(std::span<const float> values, int count, int32_t* places) {
  for (int i = 0, n = 0; i < int(values.size()); ++i) {
    if (n == count && !(values[i] > values[places[n - 1]])) continue;
    int at = n < count ? n++ : n - 1;
    for (; at > 0 && values[i] > values[places[at - 1]]; --at) places[at] = places[at - 1];
    places[at] = i;
  }
}

int scores_in_a_group(const Experts& experts, int64_t group_size) {
  return experts.scoring == Experts::kSoftmax || group_size == 1 ? 1 : 2;
}

void keep_best_groups(const Experts& experts, std::vector<float>& scores) {
  const int64_t size = scores.size() / experts.n_groups;
  std::vector<float> totals(experts.n_groups), kept(scores.size(), -INFINITY);
  for (int group = 0; group < experts.n_groups; ++group) {
    const auto own = std::span(scores).subspan(group * size, size);
    int32_t best[2];
    highest(own, scores_in_a_group(experts, size), best);
    for (int place : std::span(best, scores_in_a_group(experts, size))) totals[group] += own[place];
  }
  std::vector<int32_t> groups(experts.n_groups_used);
  highest(totals, groups.size(), groups.data());
  for (int group : groups) std::copy_n(&scores[group * size], size, &kept[group * size]);
  scores.swap(kept);
}

Routes with_kernels(const Experts& experts, Tensor scores, Tensor ranked) {
  const Tensor ids = map_tokens({ranked}, experts.n_used, [experts](const ggml_tensor* out, int64_t token) {
    std::vector<float> own(row(out->src[0], token), row(out->src[0], token) + out->src[0]->ne[0]);
    if (experts.n_groups > 1) keep_best_groups(experts, own);
    highest(own, experts.n_used, reinterpret_cast<int32_t*>(row(out, token)));
  });
  ids->type = GGML_TYPE_I32;
  return {ids, map_tokens({scores, ids}, experts.n_used, [experts](const ggml_tensor* out, int64_t token) {
            const std::span shares(row(out, token), experts.n_used);
            for (int i = 0; i < experts.n_used; ++i)
              shares[i] = row(out->src[0], token)[ids_of(out->src[1], token)[i]];
            if (experts.scoring == Experts::kSoftmaxOfChosen) softmax(shares.data(), shares.size());
            const float sum =
                experts.normalise ? std::accumulate(shares.begin(), shares.end(), 0.f) + kTiny : 1;
            for (float& share : shares) share = share / sum * experts.scale;
          })};
}

// The values that `places` name in each row of x.
Tensor pick(Tensor x, Tensor places) {
  const int64_t n_rows = ggml_nrows(x);
  return x.apply(ggml_reshape_3d, 1, x.width(), n_rows)
      .apply(ggml_get_rows, places)
      .apply(ggml_reshape_2d, places.width(), n_rows);
}

Routes with_ggml(const Experts& experts, Tensor scores, Tensor ranked) {
  const int64_t n_tokens = scores->ne[1], size = scores.width() / experts.n_groups;
  if (experts.n_groups > 1) {
    const Tensor each = ranked.apply(ggml_reshape_2d, size, experts.n_groups * n_tokens);
    const Tensor best = pick(each, each.apply(ggml_argsort_top_k, scores_in_a_group(experts, size)))
                            .apply(ggml_sum_rows)
                            .apply(ggml_reshape_2d, experts.n_groups, n_tokens)
                            .apply(ggml_argsort_top_k, experts.n_groups_used);
    const Tensor groups = ranked.apply(ggml_reshape_3d, size, experts.n_groups, n_tokens);
    ranked = groups.apply(ggml_fill, -INFINITY)
                 .apply(ggml_set_rows, groups.apply(ggml_get_rows, best), best)
                 .apply(ggml_reshape_2d, scores.width(), n_tokens);
  }
  const Tensor ids = ranked.apply(ggml_argsort_top_k, experts.n_used);
  // CUDA and Vulkan make one kernel of the whole choice, but only of these very nodes, in this order.
  const auto flat = [&](Tensor x) { return x.apply(ggml_reshape_2d, experts.n_used, n_tokens); };
  const auto upright = [&](Tensor x) { return x.apply(ggml_reshape_3d, 1, x.width(), n_tokens); };
  Tensor shares = upright(scores).apply(ggml_get_rows, ids);
  if (experts.scoring == Experts::kSoftmaxOfChosen) {
    shares = upright(flat(shares).apply(ggml_soft_max));
  } else if (experts.normalise) {
    shares = flat(shares);
    shares = upright(shares.apply(ggml_div, shares.apply(ggml_sum_rows).apply(ggml_clamp, kTiny, INFINITY)));
  }
  if (experts.scale != 1) shares = shares.apply(ggml_scale, experts.scale);
  compute_now_on_device(shares);
  return {ids, flat(shares)};
}

Tensor scored(Tensor logits, Experts::Scoring scoring) {
  if (scoring == Experts::kSigmoid) return activate(logits, Activation::kSigmoid);
  if (in_ggml_form(logits)) logits = contiguous(logits);
  if (scoring == Experts::kSoftmaxOfChosen) return logits;
  if (in_ggml_form(logits)) return logits.apply(ggml_soft_max);
  return map_tokens({logits}, logits.width(), [](const ggml_tensor* out, int64_t token) {
    std::copy_n(row(out->src[0], token), out->ne[0], row(out, token));
    softmax(row(out, token), out->ne[0]);
  });
}

}  // namespace

Routes route(const Weights& block, const Experts& asked, Tensor logits) {
  logits = as_rows(logits, "the router of " + block.name());
  Experts experts = asked;
  const int64_t n_experts = logits.width();
  if (experts.n_groups <= 1 || experts.n_groups_used == experts.n_groups)
    experts.n_groups = experts.n_groups_used = 1;
  if (experts.scoring < Experts::kSoftmax || experts.scoring > Experts::kSoftmaxOfChosen ||
      n_experts % experts.n_groups != 0 || experts.n_groups_used <= 0 ||
      experts.n_groups_used > experts.n_groups || experts.n_used <= 0 ||
      experts.n_used > n_experts / experts.n_groups * experts.n_groups_used) {
    throw Error(block.name() + " cannot choose " + std::to_string(experts.n_used) + " of " +
                std::to_string(n_experts) + " experts in these groups, and by these scores");
  }
  Builder& builder = logits.builder();
  builder.resources.amplifies_rounding = true;
  const Tensor scores = scored(logits, experts.scoring);
  Tensor ranked = scores;
  if (const Weights bias = block / "exp_probs_b"; bias.has("bias")) {
    ranked = scores +
             builder.wrap(builder.resources.weights.use(vector_of(bias / "bias", n_experts).name(), kFloats));
  }
  return (in_ggml_form(logits) ? with_ggml : with_kernels)(experts, scores, ranked);
}

}  // namespace framework
