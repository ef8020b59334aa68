// The building blocks of a model. Fast kernels, adapters, caches and batching are all behind them.
// Each checks its operands and throws Error where they do not fit.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <span>

#include "framework/activation.h"
#include "framework/graph.h"

namespace framework {

// The rows of `table` that `ids` name.
FRAMEWORK_API Tensor embed(const Weights& table, Tensor ids);

// activation(weight · x + bias). The bias is optional, here and in every block.
FRAMEWORK_API Tensor linear(const Weights& layer, Tensor x, Activation activation = Activation::kNone);

FRAMEWORK_API std::vector<Tensor> linear_each(std::span<const Weights> layers, Tensor x);

struct Linear {
  Weights layer;
  Tensor x;
  Activation activation = Activation::kNone;
};

// Layers on several inputs, in one pass, which keeps all threads busy where some are small.
FRAMEWORK_API std::vector<Tensor> linear_each(const std::vector<Linear>& each);

// Several layers on one input, in one pass: auto [q, k, v] = linear({wq, wk, wv}, x).
template <size_t N>
std::array<Tensor, N> linear(const Weights (&layers)[N], Tensor x) {
  std::array<Tensor, N> results;
  std::ranges::copy(linear_each(layers, x), results.begin());
  return results;
}

// ffn_down · activation(ffn_up · x), with the layers found under `block`.
FRAMEWORK_API Tensor feed_forward(const Weights& block, Tensor x, Activation activation);

// ffn_down · (activation(ffn_gate · x) * ffn_up · x).
FRAMEWORK_API Tensor gated_feed_forward(const Weights& block, Tensor x, Activation activation);

// The last step of a model: `output` (or `token_embd`, if there is none) on the tokens whose logits were
// asked for. `hidden` is what embeddings are pooled from.
FRAMEWORK_API Tensor logits(const Weights& model, Tensor hidden);

// A weight narrower than x is shared by heads of that size, each normalised on its own.
FRAMEWORK_API Tensor rms_norm(const Weights& norm, Tensor x, float epsilon);
FRAMEWORK_API Tensor layer_norm(const Weights& norm, Tensor x, float epsilon);
// Normalises each run of `size` channels on its own: without a weight, or with one as wide as x.
FRAMEWORK_API Tensor rms_norm(Tensor x, int64_t size, float epsilon);
FRAMEWORK_API Tensor rms_norm(const Weights& norm, Tensor x, int64_t size, float epsilon);

// x times a weight of one value, or of one for each channel.
FRAMEWORK_API Tensor scale(const Weights& layer, Tensor x, std::string_view child = "weight");

// Elementwise. `b` has the shape of `a`, or one that repeats to it.
FRAMEWORK_API Tensor operator+(Tensor a, Tensor b);
FRAMEWORK_API Tensor operator-(Tensor a, Tensor b);
FRAMEWORK_API Tensor operator*(Tensor a, Tensor b);

FRAMEWORK_API Tensor operator*(Tensor x, float factor);

FRAMEWORK_API Tensor activate(Tensor x, Activation activation);

// activation(gate) * up.
FRAMEWORK_API Tensor gated(Tensor gate, Tensor up, Activation activation);

// cap * tanh(x / cap), or x if the cap is 0.
FRAMEWORK_API Tensor softcap(Tensor x, float cap);

// An attention temperature: q * (1 + beta * log(1 + floor(position / period))), or q if beta is 0.
FRAMEWORK_API Tensor scale_by_position(Tensor q, float beta, int period);

// A view of `width` channels of every token.
FRAMEWORK_API Tensor slice(Tensor x, int64_t first, int64_t width);

// Channels [first, first + width) of each of the heads that x is made of.
FRAMEWORK_API Tensor slice_heads(Tensor x, int n_head, int64_t first, int64_t width);

// Each head of `a`, followed by that head of `b`.
FRAMEWORK_API Tensor join_heads(Tensor a, Tensor b, int n_head);

// Queries, keys and values from a fused projection that holds them in that order.
FRAMEWORK_API std::array<Tensor, 3> split_qkv(Tensor qkv, int n_head, int n_head_kv);

// Rotary positions. Pair i turns by position * frequencies[i]; later channels stay as they are.
struct Rope {
  enum Pairing { kAdjacent, kHalves };  // (2i, 2i + 1) or (i, i + number of pairs)

  Pairing pairing = kAdjacent;
  std::vector<float> frequencies = {};
  float magnitude = 1;

  bool operator==(const Rope&) const = default;
};

// The rope that framework.plugin.rope_settings describes.
FRAMEWORK_API Rope rope(Graph graph, Rope::Pairing pairing);
// One of several, whose settings have this before their names.
FRAMEWORK_API Rope rope(Graph graph, Rope::Pairing pairing, std::string_view prefix);

struct Attention {
  int n_head;
  int n_head_kv;
  Rope rope = {};
  int window = 0;        // a token sees this many positions, its own included; 0 for all
  float alibi_bias = 0;  // ALiBi's maximum bias; 0 for none
  float scale = 0;       // 0 for 1 / sqrt(head size)
  float softcap = 0;     // scores become softcap * tanh(score / softcap); 0 for none
};

// Causal attention of each sequence over its cache, which takes in k and v. Every call has its own cache.
// q: [head size * n_head, n_tokens]; k and v likewise with n_head_kv.
FRAMEWORK_API Tensor attend(const Attention& attention, Tensor q, Tensor k, Tensor v);

// What attention looks at. The first attend() to get it fills a cache, and any later one shares that cache.
struct KeyValues {
  Tensor k = {}, v = {};
  // In place of v, for a compressed latent: there is one head, whose first channels are also its values. The
  // rope turns the channels after them, in queries too.
  int64_t latent_size = 0;
  int layer = -1;  // set by attend()
};

// `sinks` has a score for each head, which takes its share of the softmax and adds no value.
FRAMEWORK_API Tensor attend(const Attention& attention, Tensor q, KeyValues& source,
                            const std::optional<Weights>& sinks = {});

// The channels of one token of an F32 tensor, inside a kernel.
inline float* row(const ggml_tensor* x, int64_t token) {
  return reinterpret_cast<float*>(static_cast<char*>(x->data) + token * x->nb[1]);
}

// Plain C++ in place of a chain of ggml operations; it runs on the CPU, for many tokens at once.
// `kernel` fills row(out, token) from out->src[i], which are the `inputs` (at most 9).
using TokenKernel = std::function<void(const ggml_tensor* out, int64_t token)>;
FRAMEWORK_API Tensor map_tokens(const std::vector<Tensor>& inputs, int64_t width, TokenKernel kernel);

// The new tokens of one sequence, with its state.
struct Run {
  int part;             // which of the scan's independent parts to compute
  int64_t first;        // the first token's row in the batch
  int64_t count;        // at least 1
  int64_t position;     // tokens that the sequence already holds
  const float* before;  // the whole state, zeros at position 0
  float* after;         // this part's share must be written; it counts only if the step completes
};

// A recurrence: like map_tokens, but a sequence at a time, with `state_size` floats that last between steps.
using ScanKernel = std::function<void(const ggml_tensor* out, const Run& run)>;
FRAMEWORK_API Tensor scan(const std::vector<Tensor>& inputs, int64_t width, int64_t state_size, int parts,
                          ScanKernel kernel);

// `weight`, a whole name, once it is known to have `count` values.
FRAMEWORK_API Weights vector_of(const Weights& weight, int64_t count);

// A recurrence's weights, as F32.
using Parameters = std::span<const ggml_tensor* const>;

// A recurrence in both forms. Its state then lives on its layer's device.
struct Recurrence {
  using Kernel = std::function<void(const ggml_tensor* out, Parameters parameters, const Run& run)>;

  int64_t width, state_size;
  int parts;
  Kernel kernel;
  // The same in ggml's operations, for several sequences of one length. It gets the inputs as [width,
  // n_tokens, n_sequences], then the parameters, and the states as [state_size, n_sequences]. It returns the
  // result and the new states, in any shape that has their values in that order.
  std::function<std::array<Tensor, 2>(const std::vector<Tensor>& operands, Tensor states)> stock = {};
  bool stock_only_on_devices = false;  // and not on the CPU under kernels="ggml"
};

// `parameters` are whole names of weights. The first says the device.
FRAMEWORK_API Tensor scan(const std::vector<Tensor>& inputs, const std::vector<Weights>& parameters,
                          const Recurrence& recurrence);

}  // namespace framework
