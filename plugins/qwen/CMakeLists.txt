framework_add_plugin(framework_qwen._qwen model.cpp)
framework_add_plugin(framework_qwen._hybrid hybrid.cpp)
