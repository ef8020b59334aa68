framework_add_plugin(framework_neox._neox model.cpp)
