#pragma once

#include "ir/program.h"

// Attention's scores are its largest values, and each part of a batch needs only its own. A thread that takes one part
// from the product that makes them to the products that use them keeps them in its cache, and they never exist whole.
// That holds whatever lies between, such as masks and dropout, and for the gradient too.
namespace plait::cpu {

/// Makes each such stretch of a program a `scan` with no carries, over parts of its first axis that is longer than 1.
/// Its body comes through here again when it is compiled, and may be cut along the next axis.
ir::ProgramPtr fuse_attention(const ir::ProgramPtr& program, std::size_t part_bytes);

/// Whether this is one of those scans, and threads should share its iterations rather than the work in each.
bool is_parallel_scan(const ir::Operation& operation);

}  // namespace plait::cpu
