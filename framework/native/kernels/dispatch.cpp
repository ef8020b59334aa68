#include "kernels/dispatch.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "runtime/system.h"

namespace framework::kernels {

#ifdef __x86_64__
extern const Kernels avx2, avxvnni, avx512;

// These two come from CPUID, because older compilers' __builtin_cpu_supports does not know their names.
static bool has_f16c() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx_vnni() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & 1 << 4);
}
#elif defined(__aarch64__)
extern const Kernels dotprod;
#endif

std::vector<const Kernels*> available() {
  std::vector<const Kernels*> found;
#ifdef __x86_64__
  // Each set needs all that CMakeLists.txt compiles it with, except AVX-512 BF16, which `product` asks for.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c()) return found;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vnni") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq")) {
    found.push_back(&avx512);
  }
  if (has_avx_vnni()) found.push_back(&avxvnni);
  found.push_back(&avx2);
#elif defined(__aarch64__)
  if (system::has_arm_dot_product()) found.push_back(&dotprod);
#endif
  return found;
}

}  // namespace framework::kernels
