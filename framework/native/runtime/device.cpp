#include "runtime/device.h"

#include "kernels/kernels.h"

namespace framework {
namespace {

std::string_view backend_of(Device device) {
  return ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
}

}  // namespace

Device device_named(const std::string& name) {
  const Device device = ggml_backend_dev_by_name(name.c_str());
  if (!device) throw Error("there is no device " + name);
  return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU ? nullptr : device;
}

std::string name_of(Device device) { return device ? ggml_backend_dev_name(device) : "CPU"; }

bool is_remote(Device device) { return backend_of(device) == "RPC"; }

OutOfMemory full(Device device, const std::string& what) {
  return OutOfMemory(
      name_of(device) + " (" + ggml_backend_dev_description(device) + ") is full: it has no room for " +
      what +
      "; put fewer layers on it with gpu_layers or tensor_split, lower batch_size, or state the "
      "context_length that you need, so that room is left for it");
}

ggml_backend_buffer_ptr allocate_on(Device device, ggml_context* context, const std::string& what) {
  ggml_backend_buffer_ptr buffer(
      ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_dev_buffer_type(device)));
  if (!buffer) throw full(device, what);
  return buffer;
}

void copy_rows(ggml_tensor* from, int64_t from_row, ggml_tensor* to, int64_t to_row, int64_t count) {
  const ggml_context_ptr context = new_context(2);
  const auto rows = [&](ggml_tensor* all, int64_t first) {
    ggml_tensor* view = ggml_view_2d(context.get(), all, all->ne[0], count, all->nb[1], first * all->nb[1]);
    ggml_backend_view_init(view);
    return view;
  };
  ggml_backend_tensor_copy(rows(from, from_row), rows(to, to_row));
}

bool affords_precision(Device device, const ggml_tensor* matrix) {
  constexpr int64_t kSmall = 1 << 17;  // weights: a product takes about as long as its launch
  return backend_of(device) == "Vulkan" || matrix->ne[0] * matrix->ne[1] <= kSmall;
}

void choose_precision(Device device, ggml_tensor* product, bool overflows_f16) {
  const ggml_tensor* matrix = product->src[0];
  if (matrix->type == GGML_TYPE_BF16) return;  // always added up in F32
  // One token has a kernel of its own, which copies nothing.
  const bool is_free = matrix->type == GGML_TYPE_F16 && ggml_is_matrix(matrix) && ggml_is_vector(product);
  // ggml's setter refuses a stack, although backends read it there too.
  if (overflows_f16 || is_free || affords_precision(device, matrix)) product->op_params[0] = GGML_PREC_F32;
}

bool can_multiply(Device device, const ggml_tensor* matrix) {
  const ggml_context_ptr owner = new_context(4);
  ggml_context* context = owner.get();
  ggml_tensor* same = ggml_dup_tensor(context, matrix);
  if (ggml_is_matrix(matrix)) {
    return ggml_backend_dev_supports_op(
        device, ggml_mul_mat(context, same, ggml_new_tensor_2d(context, GGML_TYPE_F32, matrix->ne[0], 512)));
  }
  return matrix->ne[3] == 1 &&
         ggml_backend_dev_supports_op(
             device,
             ggml_mul_mat_id(context, same, ggml_new_tensor_3d(context, GGML_TYPE_F32, matrix->ne[0], 1, 512),
                             ggml_new_tensor_2d(context, GGML_TYPE_I32, 1, 512)));
}

bool can_gather(Device device, const ggml_tensor* table) {
  const ggml_context_ptr context = new_context(3);
  ggml_tensor* ids = ggml_new_tensor_1d(context.get(), GGML_TYPE_I32, 512);
  return ggml_backend_dev_supports_op(
      device, ggml_get_rows(context.get(), ggml_dup_tensor(context.get(), table), ids));
}

bool can_attend(Device device, const Attention& attention, ggml_type cache, int key_size, int value_size) {
  if (key_size % ggml_blck_size(cache) != 0 || value_size % ggml_blck_size(cache) != 0) return false;
  const ggml_context_ptr owner = new_context(9);
  ggml_context* context = owner.get();
  const int n_cells = kernels::kSegmentPositions, n_head_kv = attention.n_head_kv;
  const ggml_tensor* write =
      ggml_set_rows(context, ggml_new_tensor_2d(context, cache, key_size * n_head_kv, n_cells),
                    ggml_new_tensor_1d(context, GGML_TYPE_F32, key_size * n_head_kv),
                    ggml_new_tensor_1d(context, GGML_TYPE_I64, 1));
  const ggml_tensor* read =
      ggml_flash_attn_ext(context, ggml_new_tensor_3d(context, GGML_TYPE_F32, key_size, 1, attention.n_head),
                          ggml_new_tensor_3d(context, cache, key_size, n_cells, n_head_kv),
                          ggml_new_tensor_3d(context, cache, value_size, n_cells, n_head_kv),
                          ggml_new_tensor_1d(context, GGML_TYPE_F16, n_cells), attention.scale,
                          attention.alibi_bias, attention.softcap);
  return ggml_backend_dev_supports_op(device, write) && ggml_backend_dev_supports_op(device, read);
}

}  // namespace framework
