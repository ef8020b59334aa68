framework_add_plugin(framework_rwkv._rwkv model.cpp blend.cpp wkv.cpp)
# For `omp simd` loops, with selects and square roots in them. No OpenMP library is linked.
target_compile_options(_rwkv PRIVATE -fopenmp-simd -fno-trapping-math -fno-math-errno)
# These passes of GCC's push the kernels' sums out of registers.
target_compile_options(_rwkv PRIVATE
  "$<$<CXX_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam;-fno-predictive-commoning;-fno-peel-loops>")
