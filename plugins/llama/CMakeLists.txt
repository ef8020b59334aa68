framework_add_plugin(framework_llama._llama model.cpp)
