framework_add_plugin(framework_mpt._mpt model.cpp)
