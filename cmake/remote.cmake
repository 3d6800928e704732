# plait::remote: the client and the worker, on gRPC.
find_package(gRPC 1.83 REQUIRED CONFIG)

file(GLOB remote_sources CONFIGURE_DEPENDS src/backends/remote/*.cpp)
add_library(plait_remote SHARED ${remote_sources})
add_library(plait::remote ALIAS plait_remote)
set_target_properties(plait_remote PROPERTIES EXPORT_NAME remote)
hide_dependencies(plait_remote)
target_compile_options(plait_remote PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_include_directories(plait_remote PRIVATE src)
target_compile_definitions(plait_remote INTERFACE $<BUILD_INTERFACE:PLAIT_HAS_REMOTE>)
target_link_libraries(plait_remote PUBLIC plait PRIVATE gRPC::grpc)
# Loading the library is what makes grpc:// names work, so it stays even in a program that calls nothing in it.
target_link_options(plait_remote INTERFACE LINKER:--no-as-needed)
install(TARGETS plait_remote EXPORT plait-targets)
