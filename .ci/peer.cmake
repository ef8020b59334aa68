# llama-cpp-python forces this option on in the cache. Its bindings never load that library, which is half of the build.
set(LLAMA_BUILD_COMMON OFF)
