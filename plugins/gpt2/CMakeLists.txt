framework_add_plugin(framework_gpt2._gpt2 model.cpp)
