framework_add_plugin(framework_falcon._falcon model.cpp)
