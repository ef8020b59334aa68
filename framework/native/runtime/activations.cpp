#include "runtime/activations.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace framework {
namespace {

constexpr int64_t kCacheLine = 64;

struct Block {
  ggml_tensor* tensor;
  int first, last;  // the nodes between which it is needed
  int64_t size, offset = 0;
};

// In the order in which they are first needed.
std::vector<Block> list_blocks(ggml_cgraph* graph) {
  const int n_nodes = ggml_graph_n_nodes(graph);
  std::vector<Block> blocks;
  std::unordered_map<const ggml_tensor*, size_t> places(n_nodes);
  const auto need = [&](ggml_tensor* tensor, int node) {
    ggml_tensor* owner = tensor->view_src ? tensor->view_src : tensor;
    if (owner->data) return;
    const auto [place, is_new] = places.try_emplace(owner, blocks.size());
    if (is_new) {
      blocks.push_back(
          {owner, owner->op == GGML_OP_NONE ? 0 : node, node, round_up(ggml_nbytes(owner), kCacheLine)});
    }
    int& last = blocks[place->second].last;
    last = tensor->flags & GGML_TENSOR_FLAG_OUTPUT ? n_nodes : std::max(last, node);
  };
  for (int i = 0; i < n_nodes; ++i) {
    ggml_tensor* node = ggml_graph_node(graph, i);
    need(node, i);
    for (ggml_tensor* source : node->src) {
      if (source) need(source, i);
    }
  }
  std::ranges::stable_sort(blocks, {}, &Block::first);
  return blocks;
}

// Puts each in the first gap that fits it, and returns the size of them all.
int64_t lay_out(std::vector<Block>& blocks) {
  std::vector<const Block*> live;  // by offset
  int64_t total = 0;
  for (Block& block : blocks) {
    std::erase_if(live, [&](const Block* other) { return other->last < block.first; });
    auto next = live.begin();
    for (; next != live.end() && (*next)->offset < block.offset + block.size; ++next)
      block.offset = (*next)->offset + (*next)->size;
    live.insert(next, &block);
    total = std::max(total, block.offset + block.size);
  }
  return total;
}

}  // namespace

void Activations::place(ggml_cgraph* graph) {
  std::vector<Block> blocks = list_blocks(graph);
  if (const size_t size = lay_out(blocks); size > memory_.size()) {
    buffer_.reset(), memory_ = {};
    memory_ = Memory(size);
    buffer_.reset(ggml_backend_cpu_buffer_from_ptr(memory_.data(), size));
  }
  for (const Block& block : blocks)
    ggml_backend_tensor_alloc(buffer_.get(), block.tensor, memory_.data() + block.offset);
}

}  // namespace framework
