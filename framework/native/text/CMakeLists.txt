# Apart from the runtime, so that a tokenizer loads no ggml.
nanobind_add_module(_pieces NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN framework
  automaton.cpp bindings.cpp character_map.cpp matcher.cpp merger.cpp parser.cpp token_trie.cpp unigram.cpp
  word_piece.cpp)
framework_compile_options(_pieces)
target_include_directories(_pieces PRIVATE ..)
install(TARGETS _pieces LIBRARY DESTINATION framework/text)
