#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <span>

#include "python/gil.h"

namespace framework {

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<T> span_of(const Array<T>& array) {
  return {array.data(), array.size()};
}

inline std::span<const std::byte> bytes_of(const Array<const uint8_t>& array) {
  return std::as_bytes(span_of(array));
}

void bind_devices(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_matching(nb::module_& module);
void bind_old_blocks(nb::module_& module);
void bind_quantisation(nb::module_& module);
void bind_sampling(nb::module_& module);

}  // namespace framework
