cmake_minimum_required(VERSION 3.21)
project(framework_phi2 LANGUAGES CXX)

find_package(framework CONFIG)
if(NOT framework_FOUND)
  message(FATAL_ERROR "Activate the environment in which framework is installed, and build again.")
endif()
framework_add_plugin(framework_phi2._phi2 model.cpp)
