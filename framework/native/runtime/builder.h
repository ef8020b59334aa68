// The graph of one forward pass, and all that the blocks need to add to it.
#pragma once

#include <deque>
#include <map>
#include <utility>

#include "framework/blocks.h"
#include "runtime/cache.h"
#include "runtime/placement.h"
#include "runtime/weights.h"

namespace framework {

using Settings = std::map<std::string, std::vector<double>, std::less<>>;

// The step being computed. Graphs outlive steps, so operations look here when they run.
struct Batch {
  struct Span {
    Sequence* sequence;
    int64_t first, count;  // rows of the batch
  };
  std::vector<Span> spans;
  std::vector<int32_t> tokens, positions;
  std::vector<int64_t> cells;
  std::vector<int32_t> outputs;  // the rows whose results are wanted, rising
};

// What lasts as long as the model.
struct Resources {
  Settings settings;
  const kernels::Kernels* kernels;  // null: every block takes its stock ggml form
  WeightStore weights;
  Cache cache;
  int n_threads;
  int64_t token_limit = INT32_MAX, position_limit = INT32_MAX;  // the rows of the tables that they index

  Batch batch = {};
  Workers* workers = nullptr;
  Memory scratch_memory = {};

  // Valid until the next operation asks.
  std::byte* scratch(size_t size) {
    if (size > scratch_memory.size()) scratch_memory = Memory(2 * size);
    return scratch_memory.data();
  }
};

// Steps of the same shape share a graph. Our kernels read the cache through the batch, so with them `n_cells`
// and `cache_moves` stay 0 and one graph serves every generated token. ggml's attention needs a new one for
// every Cache::kCellStep.
struct Shape {
  int64_t n_tokens, n_outputs;
  bool wants_hidden;
  bool traced = false;
  int64_t n_cells = 0;
  int cache_moves = 0;

  bool operator==(const Shape&) const = default;
};

// How the rows of an operation's result depend on its inputs.
enum class Reach {
  kSameToken,      // only on the same row
  kEarlierTokens,  // on earlier rows too, but it can still leave out rows of its result
  kWhole,
};

class Builder {
 public:
  // Computes the rows of `out` from `first` on.
  using Compute = std::function<void(const ggml_tensor* out, int64_t first)>;
  using Fill = std::function<void(void* data)>;
  struct Input {
    ggml_tensor* tensor;
    Fill fill;
  };

  // A dry run only records what the model uses; its graph is never computed.
  Builder(Resources& resources, Forward forward, Shape shape, size_t capacity, bool dry_run);

  Resources& resources;
  const Shape shape;
  const bool dry_run;
  Placement placement;

  // For a block whose weights, or else whose input, are on `device`.
  bool uses_ggml_form(Device device) const { return device || (!resources.kernels && !dry_run); }
  ggml_context* context() const { return context_.get(); }
  ggml_cgraph* graph() const { return graph_; }
  ggml_tensor* result() const { return result_; }
  int64_t hidden_width() const { return hidden_->ne[0]; }
  const std::vector<Input>& inputs() const { return inputs_; }

  Tensor wrap(ggml_tensor* node) { return {*this, node}; }
  Tensor wrap(const Weight& weight) { return on(weight.device, wrap(weight.tensor)); }
  Tensor on(Device device, Tensor node) {
    placement.settle(node, device);
    return node;
  }
  // The optional bias of a layer whose weight is on `device`.
  const Weight* bias_of(const Weights& layer, Device device);
  Tensor input(ggml_type type, int64_t width, int64_t height, Fill fill);
  Tensor tokens() { return tokens_; }
  Tensor positions() { return positions_; }
  // An F32 [width, n_rows] node that runs our code. If it streams weights, `starts` says where each thread
  // begins.
  Tensor custom(const std::vector<Tensor>& inputs, int64_t width, int64_t n_rows, Reach reach,
                Compute compute, std::vector<Lookahead> starts = {});
  // The rows of `hidden` that the batch wants results for.
  Tensor select_outputs(Tensor hidden);
  // The node that `make` builds, made once per graph for each key.
  Tensor shared(const std::string& key, const std::function<Tensor()>& make);

  // In a traced graph, keeps `x` to be read afterwards.
  void watch(const std::string& name, Tensor x);
  const std::vector<std::pair<std::string, ggml_tensor*>>& watched() const { return watched_; }

  size_t next_cache_layer() { return n_cache_layers_++; }
  int64_t next_state(int64_t size) { return std::exchange(state_offset_, state_offset_ + size); }

  // Exceptions cannot cross ggml, so an operation leaves its own here.
  std::exception_ptr failure;

 private:
  struct Operation {
    Builder* builder;
    Reach reach;
    Compute compute;
    std::vector<Lookahead> starts;
    const Operation* next_to_stream = nullptr;
    bool from_first_output = false;
  };

  static void run_operation(ggml_tensor* out, int thread, int n_threads, void* operation);
  static Operation* operation_of(const ggml_tensor* node);
  void skip_unwanted_rows();
  void link_streams();

  ggml_context_ptr context_;
  ggml_cgraph* graph_;
  std::vector<Input> inputs_;
  std::deque<Operation> operations_;
  std::map<std::string, Tensor> shared_;
  std::vector<std::pair<std::string, ggml_tensor*>> watched_;
  Tensor tokens_, positions_;
  ggml_tensor *hidden_ = nullptr, *result_ = nullptr;
  size_t n_cache_layers_ = 0;
  int64_t state_offset_ = 0;
};

// "[64, 99]"
std::string describe(const ggml_tensor* tensor);

// Checks that `x` is F32 [width, rows], and copies it if its channels are not side by side.
Tensor as_rows(Tensor x, const std::string& user);

}  // namespace framework
