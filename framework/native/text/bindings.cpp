#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "matcher.h"
#include "merger.h"
#include "parser.h"
#include "python/gil.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace framework::text;

namespace {

std::string_view view(nb::handle item) {
  auto bytes = nb::cast<nb::bytes>(item);
  return {bytes.c_str(), bytes.size()};
}

// A tuple cannot change, so the views stay valid without the GIL.
std::vector<std::string_view> views(const nb::tuple& items) {
  std::vector<std::string_view> result;
  result.reserve(items.size());
  for (nb::handle item : items) result.push_back(view(item));
  return result;
}

}  // namespace

NB_MODULE(_pieces, module) {
  nb::class_<Merger>(module, "Merger")
      .def(
          "__init__",
          [](Merger* self, nb::tuple tokens, const std::vector<int32_t>& reserved, std::vector<float> scores,
             nb::tuple merges, std::array<int32_t, 256> byte_ids, bool whole_words) {
            auto token_views = views(tokens), merge_views = views(merges);
            const framework::WithoutGil released;
            new (self) Merger(token_views, reserved, std::move(scores), merge_views, {byte_ids, whole_words});
          },
          "tokens"_a, "reserved"_a, "scores"_a, "merges"_a, "byte_ids"_a, "whole_words"_a)
      .def("encode", &Merger::encode, "words"_a, framework::ReleaseGil());

  nb::class_<Matcher>(module, "Matcher")
      .def(
          "__init__",
          [](Matcher* self, nb::dict tokens) {
            Matcher matcher;
            for (auto [id, token] : tokens) matcher.add(view(token), nb::cast<int32_t>(id));
            new (self) Matcher(std::move(matcher));
          },
          "tokens"_a)
      .def("find", &Matcher::find, "text"_a, framework::ReleaseGil())
      .def("encode", &Matcher::encode, "text"_a, framework::ReleaseGil());

  nb::class_<TokenTrie>(module, "TokenTrie").def("__init__", [](TokenTrie* self, nb::tuple pieces) {
    auto piece_views = views(pieces);
    const framework::WithoutGil released;
    new (self) TokenTrie(piece_views);
  });

  nb::class_<Grammar>(module, "Grammar")
      .def(nb::init<const std::vector<std::vector<Grammar::Alternative>>&, std::vector<Grammar::Ranges>>());

  nb::class_<Parser>(module, "Parser")
      .def(nb::init<const TokenTrie&, const Grammar&, Grammar::Ranges, std::vector<uint32_t>>(),
           nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("fill_mask",
           [](Parser& self, nb::ndarray<uint32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> bits) {
             const framework::WithoutGil released;
             const auto& mask = self.allowed();
             std::copy_n(mask.begin(), std::min(mask.size(), bits.size()), bits.data());
           })
      .def("push", &Parser::push)
      .def("is_satisfied", &Parser::is_satisfied)
      .def("is_complete", &Parser::is_complete);
}
