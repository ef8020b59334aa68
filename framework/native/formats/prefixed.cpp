// Reads strings that each follow their length. A vocabulary has 100,000s, on the way to every first token.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

namespace nb = nanobind;

namespace {

nb::tuple read_prefixed(nb::bytes buffer, size_t at, size_t count, size_t width, size_t longest,
                        size_t trailer) {
  if (at > buffer.size() || width > sizeof(uint64_t)) throw std::invalid_argument("outside the buffer");
  std::string data;
  std::vector<uint32_t> sizes;
  while (sizes.size() < count && buffer.size() - at >= width) {
    uint64_t size = 0;
    std::memcpy(&size, buffer.c_str() + at, width);
    if (size > longest || size + trailer > buffer.size() - at - width) break;
    sizes.push_back(size + trailer);
    data.append(buffer.c_str() + at + width, sizes.back());
    at += width + sizes.back();
  }
  return nb::make_tuple(nb::bytes(data.data(), data.size()),
                        nb::bytes(sizes.data(), sizes.size() * sizeof(uint32_t)), at);
}

}  // namespace

NB_MODULE(_prefixed, module) { module.def("read_prefixed", read_prefixed); }
