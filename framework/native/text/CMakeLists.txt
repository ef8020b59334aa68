nanobind_add_module(_pieces NB_DOMAIN framework NOMINSIZE bindings.cpp matcher.cpp merger.cpp)
target_compile_features(_pieces PRIVATE cxx_std_17)
install(TARGETS _pieces LIBRARY DESTINATION framework/text)
