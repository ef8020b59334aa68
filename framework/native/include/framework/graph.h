// What a model sees while it describes one forward pass: tensors, weights and settings.
#pragma once

#include <ggml.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#define FRAMEWORK_API __attribute__((visibility("default")))

namespace framework {

// Reaches Python as a framework.Error. Throw it instead of letting ggml assert, which ends the process.
struct FRAMEWORK_API Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Builder;

// A node of the graph. Activations are F32 [width, n_tokens], all sequences of a batch end to end.
class FRAMEWORK_API Tensor {
 public:
  Tensor() = default;
  Tensor(Builder& builder, ggml_tensor* node) : builder_(&builder), node_(node) {}

  operator ggml_tensor*() const { return node_; }
  ggml_tensor* operator->() const { return node_; }
  int64_t width() const { return node_->ne[0]; }
  Builder& builder() const { return *builder_; }
  ggml_context* context() const;

  // Any ggml operation: x.apply(ggml_scale, 0.5f), x.apply(ggml_mul, y).
  template <class Operation, class... Arguments>
  Tensor apply(Operation operation, Arguments... arguments) const {
    return {*builder_, operation(context(), node_, arguments...)};
  }

 private:
  Builder* builder_ = nullptr;
  ggml_tensor* node_ = nullptr;
};

// A dotted path into the model's tensors: weights / "blk" / 3 / "attn_q" holds "weight" and maybe "bias".
class FRAMEWORK_API Weights {
 public:
  Weights(Builder& builder, std::string name) : builder_(&builder), name_(std::move(name)) {}

  Weights operator/(std::string_view child) const;
  Weights operator/(int index) const { return *this / std::to_string(index); }
  const std::string& name() const { return name_; }
  Builder& builder() const { return *builder_; }

  bool has(std::string_view child = "weight") const;
  // As F32, whatever the file holds: for elementwise maths. Always in host memory, so a kernel may read it.
  Tensor floats(std::string_view child = "weight") const;
  // In the file's type and never repacked: for ggml operations that take quantised operands. It may be
  // on a device.
  Tensor stored(std::string_view child = "weight") const;

 private:
  Builder* builder_;
  std::string name_;
};

class FRAMEWORK_API Graph {
 public:
  explicit Graph(Builder& builder) : builder_(&builder) {}

  Weights weights() const { return {*builder_, ""}; }
  Tensor tokens() const;     // I32 [n_tokens]
  Tensor positions() const;  // I32 [n_tokens], each within its own sequence
  // For a predictor: F32 [width, n_tokens], the hidden state from which each token was chosen.
  Tensor given_states(int64_t width) const;

  // The settings of the plugin's Blueprint.
  bool has(std::string_view key) const;
  const std::vector<double>& numbers(std::string_view key) const;
  float number(std::string_view key) const;
  int integer(std::string_view key) const;
  bool flag(std::string_view key) const { return integer(key) != 0; }
  // One layer's entry of a list. A single number serves all layers.
  float number(std::string_view key, int layer) const;
  int integer(std::string_view key, int layer) const;
  bool flag(std::string_view key, int layer) const { return integer(key, layer) != 0; }

 private:
  Builder* builder_;
};

// A model. It runs once when loading, to learn which weights and state it uses, then whenever the shape of
// the batch changes. It must use the same ones every time.
using Forward = Tensor (*)(Graph graph);

}  // namespace framework
