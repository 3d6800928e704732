option(PLAIT_THREADED_TESTS_ONLY "Build only the test files that hold a suite named *Threads*" OFF)

find_package(GTest REQUIRED)
find_package(Python3 REQUIRED)

add_library(test_paths STATIC paths.cpp)
target_compile_definitions(test_paths PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

add_library(test_device OBJECT test_device.cpp)
target_include_directories(test_device PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_device PRIVATE plait::plait GTest::gtest)

add_custom_target(test_programs)
function(add_test_program name)
  add_executable(${name}_tests ${ARGN})
  target_compile_options(${name}_tests PRIVATE -O0)  # The work is in the library, and tests compile faster so.
  target_include_directories(${name}_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name}_tests PRIVATE plait::plait test_paths test_device GTest::gtest_main dlpack::dlpack
                                              nlohmann_json::nlohmann_json ZLIB::ZLIB)
  add_dependencies(test_programs ${name}_tests)
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

# One program for each folder of tests.
folders_holding(*_test.cpp folders)
if(NOT PLAIT_ONNX)
  list(REMOVE_ITEM folders onnx)
endif()
if(NOT PLAIT_MPI)
  list(REMOVE_ITEM folders mpi)
endif()
foreach(folder IN LISTS folders)
  file(GLOB support CONFIGURE_DEPENDS ${folder}/*.cpp)
  file(GLOB tests CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  list(REMOVE_ITEM support ${tests})
  if(NOT PLAIT_REMOTE)
    list(FILTER tests EXCLUDE REGEX "/remote/[a-z_]+.cpp$|/fuzz/worker_test.cpp$")
  endif()
  foreach(test IN LISTS tests)
    file(STRINGS ${test} threaded REGEX "^TEST[A-Z_]*\\([A-Za-z0-9]*Threads")
    if(PLAIT_THREADED_TESTS_ONLY AND NOT threaded)
      list(REMOVE_ITEM tests ${test})
    endif()
  endforeach()
  if(tests)
    add_test_program(${folder} ${tests} ${support})
  endif()
endforeach()

if(PLAIT_THREADED_TESTS_ONLY)
  return()
endif()

if(PLAIT_REMOTE)
  foreach(name IN ITEMS effects examples fuzz nn remote)
    target_link_libraries(${name}_tests PRIVATE plait::remote)
  endforeach()
  add_dependencies(examples_tests plait-cli)
  add_dependencies(nn_tests plait-cli)
  add_dependencies(remote_tests plait-cli)
endif()

if(TARGET examples_tests)
  add_dependencies(examples_tests examples)
  target_link_libraries(examples_tests PRIVATE pictures)
endif()

if(PLAIT_ONNX)
  target_link_libraries(onnx_tests PRIVATE plait::onnx ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
endif()

# The tests of saved functions read what this writes, and never link the ops that it defines.
add_executable(saved-writer saved/writer/main.cpp)
target_compile_options(saved-writer PRIVATE -O0)
target_link_libraries(saved-writer PRIVATE plait::plait)
add_dependencies(saved_tests saved-writer)

add_test(NAME cli COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/cli/use_program.py $<TARGET_FILE:plait-cli>
                          $<$<TARGET_EXISTS:plait::onnx>:--onnx> COMMAND_EXPAND_LISTS)

if(PLAIT_MPI)
  add_executable(mpi_ranks mpi/ranks/ranks.cpp)
  target_compile_options(mpi_ranks PRIVATE -O0)
  target_include_directories(mpi_ranks PRIVATE . ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(mpi_ranks PRIVATE plait::mpi MPI::MPI_C GTest::gtest_main)
  target_link_libraries(mpi_tests PRIVATE plait::mpi)
  add_dependencies(mpi_tests mpi_ranks loopback_only)
  add_dependencies(examples_tests loopback_only)
  # More ranks than cores, in a container too, with shared memory as their only network.
  # Open MPI frees little of what it allocates, so ranks are not checked for leaks.
  set(mpirun "LSAN_OPTIONS=detect_leaks=0"
             "LD_PRELOAD='$<TARGET_FILE:loopback_only>' '${MPIEXEC_EXECUTABLE}' --allow-run-as-root --timeout 300"
             "--mca pml ob1 --mca btl self,sm")
  list(JOIN mpirun " " mpirun)
  set_property(TARGET mpi_tests examples_tests APPEND PROPERTY COMPILE_DEFINITIONS
               MPIRUN="${mpirun} --oversubscribe --bind-to none")
  target_compile_definitions(mpi_tests PRIVATE PLAIN_MPIRUN="${mpirun}")
endif()

# Sanitizers see neither generated code nor oneDNN, so more random programs run with a guard page after each buffer.
set(guarded "PLAIT_GUARD_PAGES=1;PLAIT_REMATERIALIZE_MB=0")
function(add_fuzz_run name first_seed setting)
  add_test(NAME fuzz_${name} COMMAND fuzz_tests --gtest_filter=Fuzz.Compiled*)
  set_tests_properties(fuzz_${name} PROPERTIES ENVIRONMENT "PLAIT_FUZZ_SEED=${first_seed};PLAIT_FUZZ_COUNT=250;${setting}")
endfunction()

add_fuzz_run(guard_pages 1000 "${guarded}")
# Plans depend on the pool's size: one that divides little, and one that is larger than most batches.
foreach(threads IN ITEMS 7 32)
  add_fuzz_run(pool_${threads} ${threads}000 PLAIT_THREADS=${threads})
  add_test(NAME cpu_pool_${threads} COMMAND cpu_tests)
  set_tests_properties(cpu_pool_${threads} PROPERTIES ENVIRONMENT PLAIT_THREADS=${threads})
endforeach()
if(PLAIT_REMOTE)
  add_test(NAME fuzz_mutants COMMAND fuzz_tests --gtest_filter=Mutants.*)
  set_tests_properties(fuzz_mutants PROPERTIES ENVIRONMENT "PLAIT_FUZZ_SEED=3000;${guarded}")
endif()
if(EXISTS /proc/cpuinfo)
  file(STRINGS /proc/cpuinfo avx2 REGEX "^flags.* avx2" LIMIT_COUNT 1)
endif()
if(avx2)
  add_fuzz_run(avx2 2000 "PLAIT_CPU=haswell;${guarded}")
  add_test(NAME cpu_avx2 COMMAND cpu_tests)
  set_tests_properties(cpu_avx2 PROPERTIES ENVIRONMENT "PLAIT_CPU=haswell;${guarded};PLAIT_THREADS=3")
  add_test(NAME nn_avx2 COMMAND nn_tests)
  set_tests_properties(nn_avx2 PROPERTIES ENVIRONMENT PLAIT_CPU=haswell)
endif()

add_test(NAME replay COMMAND plait-replay tower/8-6x64 --batch 16 --cores 8 --calls 2 --steps 1)
set_tests_properties(replay PROPERTIES PASS_REGULAR_EXPRESSION "\"cores\":8,\"barriers\":[1-9].*us, .* idle")

# With no arguments it runs for ten minutes.
add_executable(soak soak/main.cpp)
target_compile_options(soak PRIVATE -O0)
target_link_libraries(soak PRIVATE plait::plait)
add_dependencies(test_programs soak)
add_test(NAME soak COMMAND soak 2 100)

add_library(mock_plugin MODULE pjrt/mock/plugin.cpp)
target_include_directories(mock_plugin SYSTEM PRIVATE ${PLAIT_PJRT_INCLUDE_DIR})
target_link_libraries(mock_plugin PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(pjrt_tests mock_plugin plait-cli)
set_tests_properties(pjrt PROPERTIES ENVIRONMENT PLAIT_JAX_PYTHON=${Python3_EXECUTABLE})

# Suites with their work on each plugin. The fuzz and pjrt tests above use xla_cpu by themselves.
function(add_device_run name)
  add_test(NAME on_${name} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/run_on.py
                                   --programs ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} --sampled ${ARGN})
  set_tests_properties(on_${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS toolchain)
endfunction()

add_device_run(xla_cpu xla_cpu behaviours ops)
add_device_run(gpu gpu)
add_device_run(tpu tpu)

# The examples in the manual.
file(GLOB pages CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ../README.md ../docs/*.md)
list(TRANSFORM pages PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE page_paths)
add_custom_command(OUTPUT docs_test.cpp
                   COMMAND Python3::Interpreter tools/extract_examples.py ${CMAKE_CURRENT_BINARY_DIR}/docs_test.cpp ${pages}
                   DEPENDS ../tools/extract_examples.py ${page_paths}
                   WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test_program(docs docs_test.cpp)
target_compile_options(docs_tests PRIVATE -Wno-unused -Wno-unused-result)

# An outside project on the installed library, with this compiler and with the oldest GCC that the headers support.
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
set_tests_properties(install PROPERTIES FIXTURES_SETUP installed LABELS toolchain)

function(add_outside_project name)
  add_test(NAME ${name}
           COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/outside ${name}
                   --build-generator ${CMAKE_GENERATOR} --build-target ${name}
                   --build-options --fresh -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} ${ARGN}
                   --test-command ${name})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED installed LABELS toolchain)
endfunction()

add_outside_project(outside)
if(PLAIT_ONNX)
  add_outside_project(with_onnx -DAFFINE_MODEL=${CMAKE_CURRENT_SOURCE_DIR}/cli/affine.onnx)
endif()
if(PLAIT_ONNX AND PLAIT_REMOTE)
  add_test(NAME hosts COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/outside/check_hosts.py
                              $<$<BOOL:${PLAIT_MPI}>:--mpi> ${PROJECT_BINARY_DIR} ${prefix} COMMAND_EXPAND_LISTS)
  set_tests_properties(hosts PROPERTIES FIXTURES_REQUIRED installed SKIP_RETURN_CODE 77 LABELS toolchain RESOURCE_LOCK apt)
endif()
find_program(PLAIT_GCC_12 g++-12)
if(PLAIT_GCC_12)
  add_test(NAME package COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/outside/check_package.py
                                ${PROJECT_BINARY_DIR} ${PLAIT_GCC_12} $<$<BOOL:${PLAIT_ONNX}>:--onnx> COMMAND_EXPAND_LISTS)
  set_tests_properties(package PROPERTIES LABELS toolchain RESOURCE_LOCK apt)
endif()

# This compiles the whole library again, so it runs only where ccache has just seen it.
if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES ccache AND EXISTS ${PROJECT_SOURCE_DIR}/.git)
  add_test(NAME fetch_content COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/outside/check_fetch_content.py)
  set_tests_properties(fetch_content PROPERTIES LABELS toolchain)
endif()

add_test(NAME tools COMMAND Python3::Interpreter -m unittest discover -s tools -p *_test.py
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME compile_errors COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/compile_errors/check.py
                                     ${CMAKE_CXX_COMPILER})
set_tests_properties(tools compile_errors PROPERTIES LABELS toolchain)
