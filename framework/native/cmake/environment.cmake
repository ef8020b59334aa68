# Installed in an environment's share/cmake/framework, where CMake looks if the environment's bin is on PATH.
# That is how a build in a temporary environment, such as uv's, finds the package that is really installed.
get_filename_component(framework_environment "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
file(GLOB framework_configs
     "${framework_environment}/lib*/python*/*-packages/framework/lib/cmake/framework/frameworkConfig.cmake")
if(framework_configs)
  list(GET framework_configs 0 framework_config)
  include("${framework_config}")
else()
  set(framework_FOUND FALSE)
  set(framework_NOT_FOUND_MESSAGE "Set framework_DIR to what `framework plugins cmake-dir` prints.")
endif()
