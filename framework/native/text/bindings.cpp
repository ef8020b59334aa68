#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "character_map.h"
#include "matcher.h"
#include "merger.h"
#include "parser.h"
#include "python/gil.h"
#include "unigram.h"
#include "word_piece.h"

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

template <class T>
using Array = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class T>
std::vector<T> copied(const Array<double>& values) {
  return {values.data(), values.data() + values.size()};
}

// Valid while the `framework.formats.strings.Strings` lives.
Strings packed(nb::handle strings) {
  const auto offsets = nb::cast<Array<uint32_t>>(strings.attr("offsets"), false);
  return {view(strings.attr("data")).data(), offsets.data(), offsets.size() - 1};
}

}  // namespace

NB_MODULE(_pieces, module) {
  nb::class_<TokenTable>(module, "TokenTable")
      .def(
          "__init__",
          [](TokenTable* self, nb::handle tokens, const std::vector<int32_t>& reserved) {
            const Strings views = packed(tokens);
            const framework::WithoutGil released;
            new (self) TokenTable(views, reserved);
          },
          nb::keep_alive<1, 2>())
      .def("find", &TokenTable::find_ordinary);

  nb::class_<Merger>(module, "Merger")
      .def(
          "__init__",
          [](Merger* self, const TokenTable& table, Array<double> scores, nb::handle merges,
             std::array<int32_t, 256> byte_ids, bool whole_words) {
            const Strings views = packed(merges);
            const framework::WithoutGil released;
            new (self) Merger(table, copied<float>(scores), views, {byte_ids, whole_words});
          },
          nb::keep_alive<1, 2>())
      .def("encode", &Merger::encode, "words"_a, framework::ReleaseGil());

  nb::class_<WordPiece>(module, "WordPiece")
      .def(nb::init<const TokenTable&, int32_t>(), nb::keep_alive<1, 2>())
      .def("encode", &WordPiece::encode, "words"_a, framework::ReleaseGil());

  nb::class_<Unigram>(module, "Unigram")
      .def(
          "__init__",
          [](Unigram* self, const TokenTable& table, Array<double> scores, int32_t unknown_id) {
            new (self) Unigram(table, copied<double>(scores), unknown_id);
          },
          nb::keep_alive<1, 2>())
      .def("encode", &Unigram::encode, "words"_a, framework::ReleaseGil());

  nb::class_<CharacterMap>(module, "CharacterMap")
      .def("__init__",
           [](CharacterMap* self, nb::bytes compiled) { new (self) CharacterMap(view(compiled)); })
      .def("apply", &CharacterMap::apply, "text"_a, framework::ReleaseGil());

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
      .def("forced",
           [](Parser& self, size_t most) {
             const std::string text = self.forced(most);
             return nb::bytes(text.data(), text.size());
           })
      .def("is_satisfied", &Parser::is_satisfied)
      .def("is_complete", &Parser::is_complete);
}
