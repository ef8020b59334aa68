framework_add_plugin(ggml_framework_glm._glm model.cpp)
