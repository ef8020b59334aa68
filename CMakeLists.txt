cmake_minimum_required(VERSION 3.21)
project(framework VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES CXX)

option(FRAMEWORK_WERROR "Treat compiler warnings as errors" OFF)

include(framework/native/cmake/plugin.cmake)
add_subdirectory(framework/native)

file(GLOB plugins CONFIGURE_DEPENDS plugins/*/CMakeLists.txt)
foreach(plugin IN LISTS plugins)
  cmake_path(GET plugin PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
