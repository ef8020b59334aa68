// The devices of ggml's backends: GPUs, and workers on other machines.
#pragma once

#include "framework/blocks.h"
#include "runtime/memory.h"

namespace framework {

// Null is this process's CPU: the only place where our kernels run, and the only memory that we can read.
using Device = ggml_backend_dev_t;

// Null for "CPU".
FRAMEWORK_API Device device_named(const std::string& name);
FRAMEWORK_API std::string name_of(Device device);
FRAMEWORK_API bool is_remote(Device device);

// "CUDA0 is full: it has no room for `what`", and what to do.
OutOfMemory full(Device device, const std::string& what);

// Memory on `device` for all tensors of `context`, which are `what`.
ggml_backend_buffer_ptr allocate_on(Device device, ggml_context* context, const std::string& what);

// Copies rows between two matrices of one type and width, without passing through the host.
void copy_rows(ggml_tensor* from, int64_t from_row, ggml_tensor* to, int64_t to_row, int64_t count);

// A GPU adds up some of a batch's products in F16, which loses a digit. Asked for F32, Vulkan takes another
// shader. CUDA and its kin copy the whole matrix to F32 at every pass, into memory whose lack ends the
// process, and multiply at half the rate or less. A worker may have either.
bool affords_precision(Device device, const ggml_tensor* matrix);
// Asks for F32 where it is needed, or costs little.
void choose_precision(Device device, ggml_tensor* product, bool overflows_f16 = false);

// Asked before loading, since data that a device cannot use would be copied back for every token.
bool can_multiply(Device device, const ggml_tensor* matrix);
bool can_gather(Device device, const ggml_tensor* table);
bool can_attend(Device device, const Attention& attention, ggml_type cache, int key_size, int value_size);

}  // namespace framework
