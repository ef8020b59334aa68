framework_add_plugin(ggml_framework_lfm._lfm model.cpp)
