framework_add_plugin(ggml_framework_bert._bert model.cpp)
