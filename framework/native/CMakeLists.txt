# A thread may have only 128 KiB of stack. A large frame skips its guard page, so a test need not crash on one.
set(small_frames -Wframe-larger-than=40960)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(framework_runtime SHARED ${runtime_sources} kernels/dispatch.cpp)
add_library(framework::runtime ALIAS framework_runtime)
framework_compile_options(framework_runtime)
# No contraction: a value must not depend on which copy of a loop computed it.
target_compile_options(framework_runtime PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math ${small_frames})
target_include_directories(framework_runtime PUBLIC include PRIVATE .)
find_package(Threads REQUIRED)
target_link_libraries(framework_runtime PUBLIC ggml::ggml PRIVATE Threads::Threads)
install(TARGETS framework_runtime LIBRARY DESTINATION framework/lib)

function(add_kernels name)
  add_library(kernels_${name} OBJECT kernels/isa.cpp)
  framework_compile_options(kernels_${name})
  target_compile_options(kernels_${name} PRIVATE -ffp-contract=off -fno-math-errno ${small_frames} ${ARGN})
  target_compile_definitions(kernels_${name} PRIVATE KERNELS_TABLE=${name} KERNELS_NAME="${name}")
  target_include_directories(kernels_${name} PRIVATE . include)
  target_link_libraries(kernels_${name} PRIVATE ggml::ggml)
  target_link_libraries(framework_runtime PRIVATE kernels_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  add_kernels(avx2 ${avx2})
  add_kernels(avxvnni ${avx2} -DKERNELS_AVX_VNNI)
  add_kernels(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(dotprod -march=armv8.2-a+dotprod)
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS python/*.cpp)
framework_add_plugin(framework._native ${binding_sources})
target_include_directories(_native PRIVATE .)
# Fusing products and sums would make a converted file depend on the processor, and differ from ggml's.
target_compile_options(_native PRIVATE -ffp-contract=off)

add_subdirectory(formats)
add_subdirectory(text)
add_subdirectory(cmake)
