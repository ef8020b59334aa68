// What POSIX has no way to ask. system.cpp has Linux's calls, and for other systems does without them.
#pragma once

#include <cstddef>

namespace framework::system {

void choose_huge_pages(void* pages, size_t size, bool wanted);

// Gives anonymous pages another size without copying them, and returns where they are now. Null if that
// cannot be done, and then they are as they were.
void* remap(void* pages, size_t size, size_t new_size);

// Takes back the memory behind whole pages, whose addresses stay usable.
void discard(void* pages, size_t size);

// Deals the pages that are not yet touched out to all NUMA nodes in turn. False, with errno set, on failure.
bool interleave(void* pages, size_t size);

#ifdef __aarch64__
bool has_arm_dot_product();
#endif

}  // namespace framework::system
