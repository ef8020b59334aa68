// A model with its weights and its sequences. One thread at a time may use it.
#pragma once

#include "runtime/executor.h"

namespace framework {

// The next tokens of one sequence. Results are wanted for the last `n_outputs` of them.
struct Feed {
  int sequence;
  std::vector<int32_t> tokens;
  int64_t n_outputs;
};

class FRAMEWORK_API Engine {
 public:
  Engine(Forward forward, Settings settings, const std::vector<Declaration>& tensors,
         const kernels::Kernels* kernels, ggml_type cache_type, int n_threads);

  const std::vector<Demand>& demands() const { return demands_; }
  WeightStore& weights() { return resources_.weights; }
  Cache& cache() { return resources_.cache; }
  int n_threads() const { return resources_.n_threads; }
  int64_t result_width(bool hidden) const { return hidden ? hidden_width_ : n_vocab_; }

  // One forward pass. `results` takes a row of logits, or of hidden states, for each output in order.
  // If it is stopped (false) or throws, every sequence is as it was.
  bool step(const std::vector<Feed>& feeds, bool hidden, std::span<float> results,
            const ShouldStop& should_stop);

  // Undoes the last step, if it completed, for a caller that stopped waiting. Nothing may come in between.
  void take_back();

  // The input of every norm, in running order, for these tokens alone: [n_tokens][width] by the norm's name.
  std::vector<std::pair<std::string, std::vector<float>>> trace(const std::vector<int32_t>& tokens);

 private:
  bool compute(bool hidden, bool traced, const ShouldStop& should_stop);
  bool has_devices() const { return !resources_.weights.devices().empty(); }
  void gather_batch(const std::vector<Feed>& feeds);

  Forward forward_;
  Resources resources_;
  std::vector<Demand> demands_;
  int64_t n_vocab_, hidden_width_;
  bool is_committed_ = false;  // the batch
  size_t capacity_;            // tensors in a graph
  std::unique_ptr<Builder> program_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace framework
