framework_add_plugin(framework_gptj._gptj model.cpp)
