# Apart from the runtime, so that reading a file's header loads no ggml.
nanobind_add_module(_prefixed NB_SUPPRESS_WARNINGS NB_DOMAIN framework prefixed.cpp)
framework_compile_options(_prefixed)
install(TARGETS _prefixed LIBRARY DESTINATION framework/formats)
