# plait::mpi: groups that span processes and hosts, on Open MPI.
find_package(MPI 3.1 REQUIRED COMPONENTS C)

file(GLOB mpi_sources CONFIGURE_DEPENDS src/mpi/*.cpp)
add_library(plait_mpi SHARED ${mpi_sources})
add_library(plait::mpi ALIAS plait_mpi)
set_target_properties(plait_mpi PROPERTIES EXPORT_NAME mpi INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
export_only_plait(plait_mpi)  # MPI itself is shared with the host, since a process can join its job only once.
target_include_directories(plait_mpi PRIVATE src)
target_compile_definitions(plait_mpi INTERFACE PLAIT_HAS_MPI)
target_link_libraries(plait_mpi PUBLIC plait PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})
install(TARGETS plait_mpi EXPORT plait-targets)
