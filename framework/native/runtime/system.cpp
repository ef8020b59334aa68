#include "runtime/system.h"

#include <sys/mman.h>

#ifdef __linux__
#include <linux/mempolicy.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace framework::system {

#ifdef __linux__

void choose_huge_pages(void* pages, size_t size, bool wanted) {
  madvise(pages, size, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void* remap(void* pages, size_t size, size_t new_size) {
  void* moved = mremap(pages, size, new_size, MREMAP_MAYMOVE);
  return moved == MAP_FAILED ? nullptr : moved;
}

void discard(void* pages, size_t size) { madvise(pages, size, MADV_DONTNEED); }

bool interleave(void* pages, size_t size) {
  constexpr unsigned long kMostNodes = 1024;
  unsigned long nodes[kMostNodes / (8 * sizeof(long))] = {};
  return syscall(SYS_get_mempolicy, nullptr, nodes, kMostNodes, nullptr, MPOL_F_MEMS_ALLOWED) == 0 &&
         syscall(SYS_mbind, pages, size, MPOL_INTERLEAVE, nodes, kMostNodes, 0) == 0;
}

#ifdef __aarch64__
bool has_arm_dot_product() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

#else

void choose_huge_pages(void*, size_t, bool) {}

void* remap(void*, size_t, size_t) { return nullptr; }

// Here MADV_DONTNEED is only a hint.
void discard(void* pages, size_t size) {
  mmap(pages, size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

bool interleave(void*, size_t) { return true; }

#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)  // as on all of Apple's processors
bool has_arm_dot_product() { return true; }
#elif defined(__aarch64__)
bool has_arm_dot_product() { return false; }
#endif

#endif

}  // namespace framework::system
