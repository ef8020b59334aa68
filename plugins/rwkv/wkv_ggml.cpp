#include "wkv_ggml.h"

namespace rwkv {
namespace {

// The blocks' own operators take only matrices.
Tensor add(Tensor a, Tensor b) { return a.apply(ggml_add, b); }
Tensor sub(Tensor a, Tensor b) { return a.apply(ggml_sub, b); }
Tensor mul(Tensor a, Tensor b) { return a.apply(ggml_mul, b); }

Tensor contiguous(Tensor x) { return ggml_is_contiguous(x) ? x : x.apply(ggml_cont); }

// Version 4's running softmax: its numerator and denominator are held divided by e^peak.
struct Average {
  Tensor numerator, denominator, peak;

  Average tokens(int64_t first, int64_t count) const {
    return {tokens_of(numerator, first, count), tokens_of(denominator, first, count),
            tokens_of(peak, first, count)};
  }
  Average followed_by(const Average& later) const {
    return {numerator.apply(ggml_concat, later.numerator, 1),
            denominator.apply(ggml_concat, later.denominator, 1), peak.apply(ggml_concat, later.peak, 1)};
  }
  Average merged_with(const Average& later) const {
    const Tensor top = add(sub(peak, later.peak).apply(ggml_relu), later.peak);
    const Tensor past = sub(peak, top).apply(ggml_exp), now = sub(later.peak, top).apply(ggml_exp);
    return {add(mul(past, numerator), mul(now, later.numerator)),
            add(mul(past, denominator), mul(now, later.denominator)), top};
  }
};

// Operands as [head size, heads, every token], and the way to and from ggml's size of head.
class ByHeads {
 public:
  ByHeads(const Heads& heads, const Operands& operands)
      : heads_(heads), operands_(operands), n_heads_(operands.inputs[kR].width() / heads.size) {}

  bool has(Source source) const { return size_t(source) < operands_.inputs.size(); }
  Tensor operator[](Source source) const { return split(operands_.inputs[source]); }
  Tensor operator[](Parameter parameter) const { return split(operands_.parameters[parameter]); }

  Tensor padded(Tensor x) const { return missing() ? x.apply(ggml_pad, missing(), 0, 0, 0) : x; }

  // [value channel, key channel, head, sequence]
  Tensor states() const {
    return operands_.states.apply(ggml_reshape_4d, heads_.size, heads_.size, n_heads_, n_sequences());
  }
  Tensor padded_states(Tensor states) const {
    if (missing()) states = states.apply(ggml_pad, missing(), missing(), 0, 0);
    return states.apply(ggml_reshape_2d, ggml_nelements(states) / n_sequences(), n_sequences());
  }

  // ggml gives the results, then the new states.
  std::array<Tensor, 2> unpacked(Tensor all) const {
    const int64_t n_tokens = operands_.inputs[kR]->ne[1] * n_sequences(), size = heads_.size;
    const size_t row = kStockHeadSize * sizeof(float), matrix = row * kStockHeadSize;
    return {all.apply(ggml_view_3d, size, n_heads_, n_tokens, row, row * n_heads_, 0),
            all.apply(ggml_view_4d, size, size, n_heads_, n_sequences(), row, matrix, matrix * n_heads_,
                      row * n_heads_ * n_tokens)};
  }

  Tensor normalised(Tensor y) const {
    return add(mul(contiguous(y).apply(ggml_norm, heads_.epsilon), (*this)[kNormWeight]), (*this)[kNormBias]);
  }

 private:
  int missing() const { return kStockHeadSize - heads_.size; }
  int64_t n_sequences() const { return operands_.states->ne[1]; }
  Tensor split(Tensor x) const {
    return contiguous(x).apply(ggml_reshape_3d, heads_.size, n_heads_,
                               ggml_nelements(x) / (heads_.size * n_heads_));
  }

  Heads heads_;
  Operands operands_;
  int64_t n_heads_;
};

}  // namespace

// Merging is associative, so each round doubles the tokens that an average covers.
std::array<Tensor, 2> average_with_ggml(const Operands& operands) {
  const auto& [inputs, parameters, states] = operands;
  const Tensor k = inputs[kK], v = contiguous(inputs[kV]), ones = v.apply(ggml_scale_bias, 0, 1);
  const int64_t width = v.width(), n_tokens = v->ne[1];
  const Tensor decay = parameters[kDecay].apply(ggml_reshape_1d, width),
               bonus = parameters[kBonus].apply(ggml_reshape_1d, width);

  const Tensor thirds = states.apply(ggml_reshape_3d, width, 3, v->ne[2]);
  Average held = {tokens_of(thirds, 0, 1), tokens_of(thirds, 1, 1), tokens_of(thirds, 2, 1)};
  // Only an empty sequence has a denominator of 0, and its peak must lose to any key.
  held.peak = add(
      held.peak,
      contiguous(held.denominator).apply(ggml_step).apply(ggml_scale_bias, 1, -1).apply(ggml_scale, 1e30f));

  Average all = held.followed_by({v, ones, k});
  for (int64_t reach = 1; reach <= n_tokens; reach *= 2) {
    const int64_t count = n_tokens + 1 - reach;
    Average earlier = all.tokens(0, count);
    earlier.peak = add(earlier.peak, decay.apply(ggml_scale, reach));
    all = all.tokens(0, reach).followed_by(earlier.merged_with(all.tokens(reach, count)));
  }
  const Average seen = all.tokens(0, n_tokens).merged_with({v, ones, add(k, bonus)}),
                last = all.tokens(n_tokens, 1);
  return {mul(seen.numerator.apply(ggml_div, seen.denominator), contiguous(inputs[kR]).apply(ggml_sigmoid)),
          last.numerator.apply(ggml_concat, last.denominator, 1).apply(ggml_concat, last.peak, 1)};
}

std::array<Tensor, 2> decay_with_ggml(const Heads& heads, const Operands& operands) {
  const ByHeads x(heads, operands);
  const Tensor k = x[kK];
  const Tensor w = x.has(kW) ? add(x[kW], x[kDecay]).apply(ggml_exp).apply(ggml_neg).apply(ggml_exp)
                             : x[kDecay].apply(ggml_repeat_4d, k->ne[0], k->ne[1], k->ne[2], 1);
  const auto [y, after] =
      x.unpacked(x.padded(k).apply(ggml_rwkv_wkv6, x.padded(x[kV]), x.padded(x[kR]), x.padded(x[kBonus]),
                                   x.padded(w), x.padded_states(x.states())));
  return {x.has(kG) ? mul(x.normalised(y), x[kG]) : x.normalised(y), after};
}

std::array<Tensor, 2> delta_with_ggml(const Heads& heads, const Operands& operands) {
  const ByHeads x(heads, operands);
  const Tensor r = x[kR], rate = add(x[kA], x[kA0]).apply(ggml_sigmoid);
  const Tensor w =
      add(x[kW], x[kDecay]).apply(ggml_sigmoid).apply(ggml_scale, -kFastestDecay).apply(ggml_exp);
  const Tensor probe = mul(x[kK], x[kKK]).apply(ggml_l2_norm, kShortestProbe);
  const Tensor k = mul(x[kK], mul(rate.apply(ggml_scale_bias, 1, -1), x[kKA]).apply(ggml_scale_bias, 1, 1));
  Tensor v = x[kV];
  if (x.has(kVFirst)) v = add(v, mul(sub(x[kVFirst], v), add(x[kVGate], x[kV0]).apply(ggml_sigmoid)));
  // Here ggml keeps a head's key channels side by side.
  const Tensor before = x.padded_states(x.states().apply(ggml_transpose).apply(ggml_cont));
  const auto [y, after] =
      x.unpacked(x.padded(r).apply(ggml_rwkv_wkv7, x.padded(w), x.padded(k), x.padded(v),
                                   x.padded(probe.apply(ggml_neg)), x.padded(mul(probe, rate)), before));
  const Tensor own = mul(mul(r, k), x[kBonus]).apply(ggml_sum_rows);
  return {mul(add(x.normalised(y), mul(v, own)), x[kG]), after.apply(ggml_transpose)};
}

}  // namespace rwkv
