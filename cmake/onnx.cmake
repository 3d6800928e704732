find_package(ONNX 1.22 REQUIRED CONFIG)

file(GLOB onnx_sources CONFIGURE_DEPENDS src/onnx/*.cpp)
add_library(plait_onnx SHARED ${onnx_sources})
add_library(plait::onnx ALIAS plait_onnx)
set_target_properties(plait_onnx PROPERTIES EXPORT_NAME onnx)
hide_dependencies(plait_onnx)
target_include_directories(plait_onnx PRIVATE src)
# This code only traces, so optimizing it further would cost build time and save none.
target_compile_options(plait_onnx PRIVATE $<$<CONFIG:Release>:-Og> -fvisibility-inlines-hidden)
target_compile_definitions(plait_onnx INTERFACE $<BUILD_INTERFACE:PLAIT_HAS_ONNX>)
target_link_libraries(plait_onnx PUBLIC plait PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
install(TARGETS plait_onnx EXPORT plait-targets)

if(PLAIT_BUILD_PROGRAMS)
  add_executable(onnx-cases tests/onnx/checks/run_cases.cpp)
  target_link_libraries(onnx-cases PRIVATE plait::onnx)
endif()
