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

const std::vector<double>& Graph::numbers(std::string_view key) const {
  const Settings& settings = builder_->resources.settings;
  const auto found = settings.find(key);
  if (found == settings.end()) throw Error("the blueprint has no setting " + std::string(key));
  return found->second;
}

static double single(const std::vector<double>& values, std::string_view key) {
  if (values.size() != 1) throw Error("the setting " + std::string(key) + " is not a single number");
  return values[0];
}

float Graph::number(std::string_view key) const { return single(numbers(key), key); }

int Graph::integer(std::string_view key) const {
  const double value = single(numbers(key), key);
  if (!(value >= INT32_MIN && value <= INT32_MAX) || value != int(value)) {
    throw Error("the setting " + std::string(key) + " is not an integer");
  }
  return value;
}

}  // namespace framework
