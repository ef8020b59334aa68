# Installs what `find_package(framework)` needs. Every path is relative, unless the system's ggml is used.
include(CMakePackageConfigHelpers)

if(EXISTS ${ggml_DIR}/../../../__init__.py)
  set(ggml_root "\${framework_package}/../libggml")
else()
  set(ggml_root ${ggml_DIR})
  file(GENERATE OUTPUT system-ggml.txt CONTENT $<TARGET_FILE:ggml::ggml>)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/system-ggml.txt DESTINATION framework/lib)
endif()

configure_file(frameworkConfig.cmake.in frameworkConfig.cmake @ONLY)
write_basic_package_version_file(frameworkConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
set(version_file ${CMAKE_CURRENT_BINARY_DIR}/frameworkConfigVersion.cmake)
install(FILES plugin.cmake ${CMAKE_CURRENT_BINARY_DIR}/frameworkConfig.cmake ${version_file}
        DESTINATION framework/lib/cmake/framework)
install(DIRECTORY ../include DESTINATION framework)

if(SKBUILD_DATA_DIR)
  set(shared ${SKBUILD_DATA_DIR}/share/cmake/framework)
  install(FILES environment.cmake DESTINATION ${shared} RENAME frameworkConfig.cmake)
  install(FILES ${version_file} DESTINATION ${shared})
endif()
