#include "runtime/programs.h"

namespace framework {

Programs::Programs(Resources& resources, Forward forward, const Builder& dry_run)
    : resources_(resources),
      forward_(forward),
      backends_(start_backends(resources.weights.devices())),
      capacity_(256 + 2 * ggml_graph_n_nodes(dry_run.graph()) + 2 * resources.weights.size()),
      passing_{nullptr, std::make_unique<Executor>(backends_, capacity_)} {
  passing_.executor->check(dry_run);
}

Program& Programs::ready_for(const Shape& shape, bool kept) {
  // Those from before the cache moved point into memory that is gone.
  kept_.remove_if(
      [&](const Program& each) { return !each.graph || each.graph->shape.cache_moves != shape.cache_moves; });
  Program& program = kept ? find_or_add(shape) : passing_;
  if (!program.graph || program.graph->shape != shape) {
    try {
      load(program, shape);
    } catch (const OutOfMemory&) {
      if (!drop_all_but(program)) throw;
      load(program, shape);
    }
  }
  if (!backends_.empty()) shrink(program);
  return program;
}

Program& Programs::find_or_add(const Shape& shape) {
  const size_t most = backends_.empty() ? 8 : 32;
  const auto found =
      std::ranges::find(kept_, shape, [](const Program& each) -> const Shape& { return each.graph->shape; });
  if (found != kept_.end()) {
    kept_.splice(kept_.begin(), kept_, found);
  } else {
    if (kept_.size() == most) kept_.pop_back();
    kept_.emplace_front();
  }
  return kept_.front();
}

std::unique_ptr<Builder> Programs::build(const Shape& shape) {
  for (;;) {
    try {
      return std::make_unique<Builder>(resources_, forward_, shape, capacity_, false);
    } catch (const GraphFull&) {
      capacity_ *= 2;
    }
  }
}

void Programs::load(Program& program, const Shape& shape) {
  program.graph.reset();
  auto graph = build(shape);
  ++n_built_;
  auto& executor = program.executor;
  if (executor && executor->capacity() < capacity_) executor.reset();
  if (!executor) executor = std::make_unique<Executor>(backends_, capacity_);
  if (!executor->fits(shape)) executor->reserve(*graph);
  executor->load(*graph);
  program.graph = std::move(graph);
}

// False if there was none.
bool Programs::drop_all_but(const Program& program) {
  const bool drops_passing = &program != &passing_ && passing_.executor;
  if (drops_passing) passing_ = {};
  return kept_.remove_if([&](const Program& each) { return &each != &program; }) > 0 || drops_passing;
}

void Programs::shrink(const Program& running) {
  size_t room = kKeptGraphBytes;
  for (auto each = kept_.begin(); each != kept_.end();) {
    const size_t bytes = &*each == &running ? 0 : each->executor->bytes();
    if (bytes > room) {
      each = kept_.erase(each);
    } else {
      room -= bytes, ++each;
    }
  }
}

}  // namespace framework
