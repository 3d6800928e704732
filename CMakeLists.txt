cmake_minimum_required(VERSION 3.25)
project(plait VERSION 0.1.0 LANGUAGES C CXX)

option(PLAIT_BUILD_PROGRAMS "Build the examples, the benchmark and the tests" ${PROJECT_IS_TOP_LEVEL})
option(PLAIT_REMOTE "Build plait::remote, which needs gRPC" ON)
option(PLAIT_ONNX "Build plait::onnx, which needs ONNX and protobuf" ON)
option(PLAIT_MPI "Build plait::mpi, which needs Open MPI" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)

find_package(LLVM 22.1 REQUIRED CONFIG)
find_package(dnnl 3.13 REQUIRED CONFIG)
find_package(dlpack REQUIRED)
find_package(hwy 1.2 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)
llvm_map_components_to_libnames(llvm_libraries orcjit native)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX /src/backends/remote/)
list(FILTER sources EXCLUDE REGEX "/src/onnx/[^/]*$")
list(FILTER sources EXCLUDE REGEX "/src/mpi/[^/]*$")
add_library(plait SHARED ${sources})
add_library(plait::plait ALIAS plait)
target_compile_features(plait PUBLIC cxx_std_20)
target_compile_options(plait PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
# These hold plain loops that are meant to be vectorized.
set_source_files_properties(src/ops/bounds.cpp src/backends/cpu/kernels/view.cpp src/backends/cpu/kernels/ordering.cpp
                            src/backends/cpu/kernels/conv_taps.cpp src/backends/cpu/kernels/dot.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
target_include_directories(plait PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_include_directories(plait SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(plait PUBLIC Threads::Threads
                            PRIVATE ${llvm_libraries} DNNL::dnnl dlpack::dlpack hwy::hwy nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_link_options(plait PRIVATE LINKER:--gc-sections LINKER:-Bsymbolic-functions)
include(cmake/hiding.cmake)
hide_dependencies(plait)

# The disk cache tells builds apart by this hash.
target_link_options(plait PRIVATE LINKER:--build-id=sha1)

# No static object of the library is destroyed at exit: see src/base/immortal.cpp.
target_link_options(plait PRIVATE LINKER:--wrap=__cxa_atexit)

include(cmake/pjrt.cmake)
include(cmake/install.cmake)
if(PLAIT_REMOTE)
  include(cmake/remote.cmake)
endif()
if(PLAIT_ONNX)
  include(cmake/onnx.cmake)
endif()
if(PLAIT_MPI)
  include(cmake/mpi.cmake)
endif()

if(PLAIT_BUILD_PROGRAMS)
  include(cmake/folders.cmake)
  find_package(CLI11 REQUIRED)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(cli)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
