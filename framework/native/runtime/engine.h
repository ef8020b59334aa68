// A model with its weights and its sequences. One thread at a time may use it.
#pragma once

#include "runtime/programs.h"

namespace framework {

// The next tokens of one sequence. Logits and hidden states are wanted for so many of the last of them.
struct Feed {
  int sequence;
  std::vector<int32_t> tokens;
  int64_t n_logits, n_hidden;
  int64_t n_best = 0;  // if not 0, logits that are not among so many best of their row may be minus infinity
};

// An encoder's whole texts, end to end.
struct Texts {
  std::span<const int32_t> tokens, segments, lengths;
};

// What its passes have cost so far. The bytes are those of tensors, to and from devices.
struct Counts {
  size_t graphs_built = 0, bytes_sent = 0, bytes_read = 0;
  int n_splits = 0;  // of the last pass
};

class Engine;

// What a draft uses of the model that it guesses for, which is loaded and outlives it.
struct Target {
  Engine* engine = nullptr;
  std::map<std::string, std::string> weights = {};  // the draft's name for each, and the target's
  bool shares_cache = false;                        // its layers are the target's, and so are its sequences
};

class FRAMEWORK_API Engine {
 public:
  Engine(Forward forward, Settings settings, const std::vector<Declaration>& tensors,
         const kernels::Kernels* kernels, ggml_type cache_type, int n_threads, const Target& target = {});

  const std::vector<Demand>& demands() const { return demands_; }
  WeightStore& weights() { return resources_.weights; }
  OffloadPolicy& offload() { return resources_.offload; }
  Cache& cache() { return resources_.cache; }
  int n_threads() const { return resources_.n_threads; }
  int64_t n_vocab() const { return n_vocab_; }
  int64_t width() const { return width_; }
  const Counts& counts() const { return counts_; }
  bool is_encoder() const { return is_encoder_; }
  // Whether a token's results are the same in any batch, bit for bit.
  bool is_exact() const { return is_exact_; }
  // Of the output matrix, if `step` also takes shorter rows of logits and computes only those; or else 0.
  size_t output_bytes() const { return output_ && output_->product ? output_->bytes() : 0; }
  // Keeps the graphs of several small shapes, for steps whose size keeps changing. On devices it always does.
  void keep_small_graphs() { keeps_small_graphs_ = true; }

  // One forward pass, with a row of `logits` or `hidden` for each that is wanted, in order. False if it was
  // stopped. No sequence changes until the caller commits the cache, which it may do only after true.
  bool step(const std::vector<Feed>& feeds, std::span<float> logits, std::span<float> hidden,
            const ShouldStop& should_stop, std::span<const float> given_states = {});

  // An encoder's pass, with a row of `hidden` for each token. False if it was stopped.
  bool encode(const Texts& texts, std::span<float> hidden, const ShouldStop& should_stop);

  // The input of every norm, in running order, for these tokens alone: [n_tokens][width] by the norm's name.
  std::vector<std::pair<std::string, std::vector<float>>> trace(const std::vector<int32_t>& tokens);

 private:
  const Builder* compute(Shape shape, const ShouldStop& should_stop);
  bool is_worth_keeping(const Shape& shape) const;
  void read_logits(const Builder& graph, const std::vector<Feed>& feeds, std::span<float> logits);
  void read(const ggml_tensor* result, int64_t first_row, std::span<float> out);
  bool has_devices() const { return !resources_.weights.devices().empty(); }
  void borrow_from_trunk(const Sequence& branch);
  void gather_batch(const std::vector<Feed>& feeds);
  void gather_texts(const Texts& texts);

  Cache own_cache_;
  Sequence no_past_;  // of an encoder's texts
  Resources resources_;
  std::vector<Demand> demands_;
  int64_t n_vocab_, width_, given_width_;
  const Weight* output_;  // the output matrix, if nothing is done to its product
  bool is_encoder_, is_exact_, reads_model_cache_, keeps_small_graphs_ = false;
  Counts counts_;
  std::optional<Programs> programs_;
};

}  // namespace framework
