#include "runtime/builder.h"

namespace framework {

ggml_context* Tensor::context() const { return builder_->context(); }

Weights Weights::operator/(std::string_view child) const {
  return {*builder_, name_ + (name_.empty() ? "" : ".") + std::string(child)};
}

bool Weights::has(std::string_view child) const {
  return builder_->resources.weights.has((*this / child).name());
}

Tensor Weights::floats(std::string_view child) const {
  return builder_->wrap(builder_->resources.weights.use((*this / child).name(), kFloats | kReadByKernels));
}

Tensor Weights::stored(std::string_view child) const {
  return builder_->wrap(builder_->resources.weights.use((*this / child).name(), kStored));
}

Tensor Graph::tokens() const { return builder_->tokens(); }

Tensor Graph::positions() const { return builder_->positions(); }

Tensor Graph::given_states(int64_t width) const { return builder_->given_states(width); }

const std::vector<double>& Graph::numbers(std::string_view key) const {
  const Settings& settings = builder_->resources.settings;
  const auto found = settings.find(key);
  if (found == settings.end()) throw Error("the blueprint has no setting " + std::string(key));
  return found->second;
}

bool Graph::has(std::string_view key) const { return builder_->resources.settings.contains(key); }

// A negative layer has no entry in a list.
static double entry(const std::vector<double>& values, std::string_view key, int layer) {
  if (values.size() == 1) return values[0];
  if (size_t(layer) < values.size()) return values[layer];
  throw Error("the setting " + std::string(key) + " is not a single number" +
              (layer < 0 ? "" : ", and has none for layer " + std::to_string(layer)));
}

float Graph::number(std::string_view key, int layer) const { return entry(numbers(key), key, layer); }

int Graph::integer(std::string_view key, int layer) const {
  const double value = entry(numbers(key), key, layer);
  if (!(value >= INT32_MIN && value <= INT32_MAX) || value != int(value)) {
    throw Error("the setting " + std::string(key) + " is not an integer");
  }
  return value;
}

float Graph::number(std::string_view key) const { return number(key, -1); }

int Graph::integer(std::string_view key) const { return integer(key, -1); }

}  // namespace framework
