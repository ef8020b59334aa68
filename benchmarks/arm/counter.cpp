// A plugin for qemu-user that counts a program's instructions, and prints the count whenever it calls
// getppid.
#include <cstdint>
#include <cstdio>

// Debian does not ship qemu's header.
extern "C" {
using Id = uint64_t;
int qemu_plugin_version = 1;
size_t qemu_plugin_tb_n_insns(const void* block);
void qemu_plugin_register_vcpu_tb_trans_cb(Id, void (*)(Id, void* block));
void qemu_plugin_register_vcpu_tb_exec_cb(void* block, void (*)(unsigned, void*), int flags, void* data);
void qemu_plugin_register_vcpu_syscall_ret_cb(Id, void (*)(Id, unsigned, int64_t number, int64_t result));
}

namespace {

constexpr int64_t kGetppid = 173;
size_t count = 0;

void add(unsigned, void* size) { count += reinterpret_cast<size_t>(size); }

}  // namespace

extern "C" int qemu_plugin_install(Id id, const void*, int, char**) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, [](Id, void* block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, add, 0,
                                         reinterpret_cast<void*>(qemu_plugin_tb_n_insns(block)));
  });
  qemu_plugin_register_vcpu_syscall_ret_cb(id, [](Id, unsigned, int64_t number, int64_t) {
    if (number == kGetppid) std::printf("%zu\n", count), std::fflush(stdout);
  });
  return 0;
}
