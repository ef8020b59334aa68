# What building against the runtime needs, for the bundled plugins and for anyone else's.

# Raise it when a public header changes in a way that breaks plugins already built.
set(FRAMEWORK_ABI 1)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_hint
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_hint})
find_package(ggml CONFIG REQUIRED PATH_SUFFIXES lib64/cmake/ggml)
if(NOT ggml_VERSION)
  # libggml-python names its version file unlike its config file, so find_package misses it.
  file(STRINGS ${ggml_DIR}/ggml-config-version.cmake line REGEX "^set.PACKAGE_VERSION \"" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9][0-9.]*" ggml_VERSION "${line}")
endif()
# The run path that libggml-python's target adds is wrong. The core loads ggml before any extension instead.
set_target_properties(ggml::ggml PROPERTIES INTERFACE_LINK_OPTIONS "")

function(framework_compile_options target)
  target_compile_features(${target} PRIVATE cxx_std_20)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                             VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${FRAMEWORK_WERROR}>:-Werror>)
endfunction()

# framework_add_plugin(framework_mine._mine model.cpp ...) builds and installs that extension module.
# Its target is the module's last name, here _mine.
function(framework_add_plugin module)
  if(NOT module MATCHES "^[A-Za-z0-9_.]+\\.[A-Za-z0-9_]+$" OR NOT ARGN)
    message(FATAL_ERROR "framework_add_plugin takes package.module, then sources; it got: ${ARGV}")
  endif()
  string(REPLACE "." "/" path ${module})
  cmake_path(GET path FILENAME name)
  cmake_path(GET path PARENT_PATH package)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN framework ${ARGN})
  framework_compile_options(${name})
  # For `omp simd` loops, with selects and square roots in them. No OpenMP library is linked.
  target_compile_options(${name} PRIVATE -fopenmp-simd -fno-trapping-math -fno-math-errno)
  target_link_libraries(${name} PRIVATE framework::runtime)
  # Read in place of the extension, so that one built for another runtime is never loaded.
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${name}.abi)
  file(WRITE ${stamp} "framework ABI ${FRAMEWORK_ABI}, ggml ${ggml_VERSION}")
  install(TARGETS ${name} LIBRARY DESTINATION ${package})
  install(FILES ${stamp} DESTINATION ${package})
endfunction()
