// A model's weights. They are declared first; a dry run of the model then shows how each is used, which
// decides the form that it is loaded in.
#pragma once

#include <map>
#include <span>

#include "kernels/kernels.h"
#include "runtime/device.h"
#include "runtime/mapping.h"
#include "runtime/workers.h"

namespace framework {

struct Declaration {
  std::string name;
  ggml_type type;
  std::vector<int64_t> shape;  // fastest dimension first
  Device device;               // if it can use the weight the way that the model does
};

enum Use { kMatrix = 1, kTable = 2, kStored = 4, kFloats = 8, kReadByKernels = 16, kStack = 32 };

struct Weight {
  ggml_tensor* tensor;
  Device device;
  int uses = 0;
  const kernels::Product* product = nullptr;  // set where `data` holds panels, and `tensor` only the shape
  ggml_backend_buffer_type_t ggml_repack = nullptr;
  std::byte* data = nullptr;  // stays null on a device
  ggml_backend_buffer_ptr buffer = nullptr;

  int64_t width() const { return tensor->ne[0]; }
  int64_t rows() const { return ggml_nrows(tensor); }  // of all the matrices of a stack
  int64_t height() const { return tensor->ne[1]; }     // of one, which is packed on its own
  int64_t n_matrices() const { return tensor->ne[2]; }
  size_t row_bytes() const { return tensor->nb[1]; }
  int64_t groups() const { return ceil_div(height(), kernels::kGroupRows); }
  int blocks() const { return ceil_div(width(), product->block_values); }
  size_t panel_bytes() const { return size_t(blocks()) * product->block_bytes * kernels::kPanelRows; }
  size_t matrix_bytes() const { return product ? 2 * groups() * panel_bytes() : tensor->nb[2]; }
  size_t bytes() const { return product ? n_matrices() * matrix_bytes() : ggml_nbytes(tensor); }
  void read_row(int64_t row, float* out) const;
  void pack(int64_t first_row, int64_t n_rows, const std::byte* rows) const;
};

// What the loader has to supply for one weight.
struct Demand {
  std::string name;
  ggml_type type;
  int64_t row_step;  // a write starts at a multiple of this
  bool is_unpacked;  // it is used as the file has it
  Device device;
};

using SharedWeights = std::map<std::string, const Weight*>;

class FRAMEWORK_API WeightStore {
 public:
  // `shared` are another model's, which is loaded and outlives this one.
  WeightStore(const std::vector<Declaration>& declarations, SharedWeights shared);

  bool has(const std::string& name) const { return weights_.contains(name) || shared_.contains(name); }
  size_t size() const { return weights_.size() + shared_.size(); }
  Weight& find(const std::string& name);
  const Weight& use(const std::string& name, int uses);
  // Those that any weight was declared for.
  const std::vector<Device>& devices() const { return devices_; }

  // In this order: plan, borrow what has no room in memory, allocate, write the rest: a weight
  // at a time, from its first row to its last.
  std::vector<Demand> plan(const kernels::Kernels* kernels, bool keeps_floats);
  // The weight is read, unpacked, from `offset` in the file's pages. False if it cannot be.
  bool borrow(const std::string& name, int file, int64_t offset);
  // To call before and after a pass over borrowed weights. False if any have been cut off their file.
  bool guard_borrowed() const;
  void allocate(bool interleave);
  void write(const std::string& name, int64_t first_row, std::span<const std::byte> data, Workers& workers);
  // The same, from rows that lie at `offset` in a file. False if it cannot supply them.
  bool read(const std::string& name, int64_t first_row, int64_t n_rows, int file, int64_t offset,
            Workers& workers);
  // The same, for a packed Q4_0 weight, from those rows of a finer one. Quick rather than exact: for a draft.
  void round_from(const Weight& source, const std::string& name, int64_t first_row, int64_t n_rows,
                  Workers& workers);
  void lock_in_memory() const;
  // Whether a norm, a bias or the like holds NaN. Rounding inputs to 8 bits can hide that.
  bool has_damaged_vector() const { return has_damaged_vector_; }

 private:
  const Weight& find_rows(const std::string& name, int64_t first_row, int64_t n_rows);
  void allocate_on_devices();
  void write_to_device(const Weight& weight, size_t offset, std::span<const std::byte> data);
  void touch_through(const std::byte* end, Workers& workers);

  ggml_context_ptr context_;
  Memory arena_;
  std::vector<Mapping> borrowed_;
  std::vector<Device> devices_;
  std::vector<std::pair<ggml_context_ptr, ggml_backend_buffer_ptr>> on_devices_;
  Memory staged_;  // the weight on its way to a device
  std::map<std::string, Weight> weights_;
  SharedWeights shared_;
  std::vector<std::string> order_;  // as declared, which is how they are laid out and written
  size_t touched_ = 0;              // bytes of the arena
  bool planned_ = false;
  bool has_damaged_vector_ = false;
};

// F32 values from any type that ggml can multiply.
FRAMEWORK_API void dequantise(ggml_type type, const void* data, int64_t count, float* out);

}  // namespace framework
