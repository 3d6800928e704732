#pragma once

#include "ir/program.h"

namespace plait::cpu {

/// Makes runs of instructions whose rows are independent `scan`s over tiles of those rows, where that is quicker. Each
/// body comes through here again when it is compiled, and may be cut along another axis.
ir::ProgramPtr tile_batch(const ir::ProgramPtr& program);

/// Whether this is one of those scans, and threads should share its iterations rather than the work in each.
bool is_parallel_scan(const ir::Operation& operation);

}  // namespace plait::cpu
