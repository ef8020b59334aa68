framework_add_plugin(ggml_framework_olmo._olmo model.cpp)
