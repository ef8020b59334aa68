// A model with its weights and its sequences. One thread at a time may use it.
#pragma once

#include "runtime/executor.h"

namespace framework {

// The next tokens of one sequence. Logits and hidden states are wanted for so many of the last of them.
struct Feed {
  int sequence;
  std::vector<int32_t> tokens;
  int64_t n_logits, n_hidden;
};

// An encoder's whole texts, end to end.
struct Texts {
  std::span<const int32_t> tokens, segments, lengths;
};

class FRAMEWORK_API Engine {
 public:
  Engine(Forward forward, Settings settings, const std::vector<Declaration>& tensors,
         const kernels::Kernels* kernels, ggml_type cache_type, int n_threads);

  const std::vector<Demand>& demands() const { return demands_; }
  WeightStore& weights() { return resources_.weights; }
  Cache& cache() { return resources_.cache; }
  int n_threads() const { return resources_.n_threads; }
  int64_t n_vocab() const { return n_vocab_; }
  int64_t width() const { return width_; }
  bool is_encoder() const { return is_encoder_; }

  // One forward pass, with a row of `logits` or `hidden` for each that is wanted, in order. False if it was
  // stopped. No sequence changes until the caller commits the cache, which it may do only after true.
  bool step(const std::vector<Feed>& feeds, std::span<float> logits, std::span<float> hidden,
            const ShouldStop& should_stop);

  // An encoder's pass, with a row of `hidden` for each token. False if it was stopped.
  bool encode(const Texts& texts, std::span<float> hidden, const ShouldStop& should_stop);

  // The input of every norm, in running order, for these tokens alone: [n_tokens][width] by the norm's name.
  std::vector<std::pair<std::string, std::vector<float>>> trace(const std::vector<int32_t>& tokens);

 private:
  bool compute(bool traced, const ShouldStop& should_stop);
  void load(const Shape& shape);
  bool has_devices() const { return !resources_.weights.devices().empty(); }
  void gather_batch(const std::vector<Feed>& feeds);
  void gather_texts(const Texts& texts);

  Forward forward_;
  Resources resources_;
  std::vector<Demand> demands_;
  int64_t n_vocab_, width_;
  bool is_encoder_;
  size_t capacity_;  // tensors in a graph
  std::unique_ptr<Builder> program_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace framework
