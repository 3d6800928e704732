#pragma once

#include "backends/cpu/loops/fusion.h"
#include "backends/cpu/loops/nest.h"
#include "backends/cpu/target.h"

namespace plait::cpu {

struct Lowered {
  /// Its buffers are the cluster's outputs, then its inputs.
  Nest nest;
  /// About how long the whole kernel takes on one core.
  double cycles = 0;
};

/// The loops of a fused cluster: their shape, which are unrolled, which runs in vectors and which threads share.
Lowered lower(const ir::Program& program, const Fusion& fusion, const Cluster& cluster, const Target& target);

/// The same as two shared loops, over the rows and the `columns` of a matrix, for blocks that start at multiples of
/// `grain` columns. It gives nothing if the columns would make a poor vector loop.
std::optional<Lowered> lower_epilogue(const ir::Program& program, const Fusion& fusion, const Cluster& cluster,
                                      std::int64_t columns, std::int64_t grain);

}  // namespace plait::cpu
