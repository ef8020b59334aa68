framework_add_plugin(framework_qwen._qwen model.cpp)
