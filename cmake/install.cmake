include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/plait)

# A toolchain with a C++ runtime of its own hands it on, so that a program built by an older compiler links and runs.
# It goes through links, since the toolchain's own folder would supply such a program with its other libraries too.
find_library(PLAIT_CXX_RUNTIME libstdc++.so.6 NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)
if(PLAIT_CXX_RUNTIME)
  cmake_path(GET PLAIT_CXX_RUNTIME PARENT_PATH runtime_folder)
  file(MAKE_DIRECTORY ${private_folder})
  foreach(name IN ITEMS libstdc++.so.6 libgcc_s.so.1)
    file(CREATE_LINK ${runtime_folder}/${name} ${private_folder}/${name} SYMBOLIC)
  endforeach()
  target_link_libraries(plait INTERFACE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/plait/libstdc++.so.6>)
endif()

install(TARGETS plait EXPORT plait-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${private_folder} TYPE LIB)
install(DIRECTORY include/plait TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT plait-targets NAMESPACE plait:: DESTINATION ${package_folder})
write_basic_package_version_file(plait-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/plait-config.cmake ${PROJECT_BINARY_DIR}/plait-config-version.cmake DESTINATION ${package_folder})
