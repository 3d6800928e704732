#pragma once

namespace plait::mpi {

/// Unless it is told otherwise, mpirun binds each rank to one core, which suits programs that have one thread. This
/// undoes such a binding, and gives each rank's pool an equal share of the machine. MPI must be running.
void share_the_machine();

}  // namespace plait::mpi
