framework_add_plugin(ggml_framework_phi._phi model.cpp)
