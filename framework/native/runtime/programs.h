// The graphs that an engine has ready to run.
//
// CUDA records a graph on its second run, under the address of its first node, and replays it for as long as
// no node changes in any byte, the address of its data included. So a graph that is kept has its own nodes,
// and its own executor with the memory for their results.
#pragma once

#include <list>

#include "runtime/executor.h"

namespace framework {

// The most that kept graphs hold while another runs. Beside a larger one's work, building it matters little.
inline constexpr size_t kKeptGraphBytes = 128 << 20;

struct Program {
  std::unique_ptr<Builder> graph;
  std::unique_ptr<Executor> executor;
};

class Programs {
 public:
  // Throws if the model has an operation that ggml would abort on.
  Programs(Resources& resources, Forward forward, const Builder& dry_run);

  // If not `kept`, it takes the place of the last that was not.
  Program& ready_for(const Shape& shape, bool kept);
  size_t n_built() const { return n_built_; }

 private:
  Program& find_or_add(const Shape& shape);
  std::unique_ptr<Builder> build(const Shape& shape);
  void load(Program& program, const Shape& shape);
  bool drop_all_but(const Program& program);
  void shrink(const Program& running);

  Resources& resources_;
  Forward forward_;
  std::vector<ggml_backend_ptr> backends_;
  size_t capacity_;  // tensors in a graph
  size_t n_built_ = 0;
  Program passing_;
  std::list<Program> kept_;  // the latest first
};

}  // namespace framework
