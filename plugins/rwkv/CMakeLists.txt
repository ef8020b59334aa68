framework_add_plugin(framework_rwkv._rwkv model.cpp blend.cpp wkv.cpp wkv_ggml.cpp)
# These passes of GCC's push the kernels' sums out of registers.
target_compile_options(_rwkv PRIVATE
  "$<$<CXX_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam;-fno-predictive-commoning;-fno-peel-loops>")
