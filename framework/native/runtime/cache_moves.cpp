// The operations that move a sequence's keys and values: erasing, saving and restoring.
#include <ggml-cpu.h>

#include "runtime/cache.h"
#include "runtime/rope.h"
#include "runtime/weights.h"

namespace framework {
namespace {

// Calls visit(cell, count, positions since `first`) for each run of neighbouring cells in [first, end).
template <class Visit>
void each_run(const PageList& list, int64_t first, int64_t end, Visit visit) {
  for (int64_t start = first, stop; start < end; start = stop) {
    stop = round_up(start + 1, kPagePositions);
    while (stop < end && list.cell(stop) == list.cell(stop - 1) + 1) stop += kPagePositions;
    visit(list.cell(start), std::min(stop, end) - start, start - first);
  }
}

void read(const CacheTensor& tensor, const PageList& list, int64_t first, int64_t end, std::byte* rows) {
  each_run(list, first, end, [&](int64_t cell, int64_t count, int64_t done) {
    tensor.read(cell, count, rows + done * tensor.cell_bytes());
  });
}

void write(const CacheTensor& tensor, const PageList& list, int64_t first, int64_t end,
           const std::byte* rows) {
  each_run(list, first, end, [&](int64_t cell, int64_t count, int64_t done) {
    tensor.write(cell, count, rows + done * tensor.cell_bytes());
  });
}

void turn_keys(const CacheLayer& layer, ggml_type type, int64_t positions, std::span<std::byte> rows) {
  alignas(64) float before[kernels::kMaxHeadSize], after[kernels::kMaxHeadSize],
      angles[kernels::kMaxHeadSize];
  const int size = layer.keys.head_size();
  fill_angles(layer.rope, positions, 1, angles);
  for (size_t at = 0; at < rows.size(); at += layer.keys.row_bytes()) {
    dequantise(type, &rows[at], size, before);
    rotate(layer.rope, angles, before, layer.latent_size, size, 1, after);
    ggml_get_type_traits_cpu(type)->from_float(after, &rows[at], size);
  }
}

PageList starting_at(int page) { return {std::vector<int>(page, kNoPage), page}; }

Error wrong_size() { return Error("the saved state has the wrong size for this model and cache type"); }

}  // namespace

std::vector<std::pair<const CacheLayer*, const CacheTensor*>> Cache::layer_parts() const {
  std::vector<std::pair<const CacheLayer*, const CacheTensor*>> parts;
  for (const CacheLayer& layer : layers_) {
    parts.emplace_back(&layer, &layer.keys);
    if (layer.values) parts.emplace_back(&layer, &*layer.values);
  }
  return parts;
}

bool Cache::erase(int id, int64_t first, int64_t count) {
  abandon();
  Sequence& held = sequence(id);
  if (first < 0 || count < 0 || first + count > held.length)
    throw Error("cannot erase past a sequence's end");
  if (!states_.empty()) return false;
  const int64_t length = held.length - count;
  // Of a window, only the last positions move. Whether older ones are still there depends on how the text was
  // divided into steps, which must not change the result.
  const auto slides = [&](size_t p) { return pools_[p].window && held.length > pools_[p].window; };
  const auto start_of = [&](size_t p) {
    return slides(p) ? std::max<int64_t>(length - pools_[p].window, 0) : first;
  };
  size_t most_bytes = 0;
  for (const auto& [layer, tensor] : layer_parts()) {
    if (start_of(layer->pool) < first) return false;
    most_bytes = std::max<size_t>(most_bytes,
                                  (length - start_of(layer->pool) + kPagePositions) * tensor->cell_bytes());
  }
  const Memory rows(most_bytes);
  const std::shared_ptr<void> drop_unused(nullptr, [&](void*) { cut(held, held.length); });
  std::vector<PageList> moved(pools_.size());
  for (size_t p = 0; p < pools_.size(); ++p) {
    PageList& list = held.lists[p];
    if (slides(p)) {
      // The same pages serve at their new positions, so that a full budget can shift too.
      keep_pages(p, list, pools_[p].first_page(held.length), list.pages.size());
      moved[p] = starting_at(pools_[p].first_page(length));
      const int64_t origin = int64_t(list.first) * kPagePositions;
      own_pages(p, list, origin,
                std::max(held.length, origin + length - int64_t(moved[p].first) * kPagePositions));
      moved[p].pages.insert(moved[p].pages.end(), list.pages.begin() + list.first, list.pages.end());
    } else {
      // Through the old end, so that the pages stay claimed if a later one is refused.
      own_pages(p, list, first, std::min(held.length, round_up(length, kPagePositions)));
      moved[p] = list;
    }
  }

  for (const auto& [layer, tensor] : layer_parts()) {
    // The rest of a window's first page is saved with it, so it must not keep another text's rows.
    const int64_t start = start_of(layer->pool), n_blank = slides(layer->pool) ? start % kPagePositions : 0;
    std::byte* kept = std::fill_n(rows.data(), n_blank * tensor->cell_bytes(), std::byte{});
    read(*tensor, held.lists[layer->pool], start + count, held.length, kept);
    if (tensor == &layer->keys)
      turn_keys(*layer, type_, -count, {kept, (length - start) * tensor->cell_bytes()});
    write(*tensor, moved[layer->pool], start - n_blank, length, rows.data());
  }
  held.lists.swap(moved);
  for (size_t p = 0; p < pools_.size(); ++p) {
    if (slides(p)) own_pages(p, held.lists[p], start_of(p), length);  // only to claim them
  }
  held.length = length;
  return true;
}

std::vector<size_t> Cache::part_sizes(int64_t length, bool whole) const {
  if (length < 0 || length > INT32_MAX) throw wrong_size();
  std::vector<size_t> sizes;
  for (const PagedTensor& state : states_) sizes.push_back(state.page_bytes());
  for (const auto& [layer, tensor] : layer_parts()) {
    const int64_t first = whole ? 0 : int64_t(pools_[layer->pool].first_page(length)) * kPagePositions;
    sizes.push_back((length - first) * tensor->cell_bytes());
  }
  return sizes;
}

void Cache::save_part(int id, size_t part, std::span<std::byte> out) {
  const Sequence& held = sequence(id);
  const std::vector<size_t> sizes = part_sizes(held.length, false);
  if (part >= sizes.size() || out.size() != sizes[part]) throw wrong_size();
  if (part < states_.size())
    return ggml_backend_tensor_get(states_[part].matrix(), out.data(), held.state * out.size(), out.size());
  const auto [layer, tensor] = layer_parts()[part - states_.size()];
  read(*tensor, held.lists[layer->pool], held.length - out.size() / tensor->cell_bytes(), held.length,
       out.data());
}

int Cache::create_to_restore(int64_t length) {
  if (length < 0 || length > INT32_MAX) throw wrong_size();
  abandon();
  const int id = create();
  Sequence& held = sequence(id);
  try {
    for (size_t p = 0; p < pools_.size(); ++p) {
      PageList& list = held.lists[p] = starting_at(pools_[p].first_page(length));
      own_pages(p, list, int64_t(list.first) * kPagePositions, length);
    }
    if (!states_.empty()) held.state = take_page(state_pool_);
  } catch (...) {
    release(id);
    throw;
  }
  held.length = length;
  return id;
}

void Cache::restore_part(int id, size_t part, std::span<const std::byte> saved) {
  const Sequence& held = sequence(id);
  const std::vector<size_t> sizes = part_sizes(held.length, false);
  if (part >= sizes.size() || saved.size() != sizes[part]) throw wrong_size();
  if (part < states_.size())
    return ggml_backend_tensor_set(states_[part].matrix(), saved.data(), held.state * saved.size(),
                                   saved.size());
  const auto [layer, tensor] = layer_parts()[part - states_.size()];
  write(*tensor, held.lists[layer->pool], held.length - saved.size() / tensor->cell_bytes(), held.length,
        saved.data());
}

}  // namespace framework
