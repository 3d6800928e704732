#pragma once

#include "backends/cpu/loops/fusion.h"
#include "backends/cpu/loops/nest.h"

namespace plait::cpu {

struct Lowered {
  /// Its buffers are the cluster's outputs, then its inputs.
  Nest nest;
  /// About how long the whole kernel takes on one core.
  double cycles = 0;
};

/// The loops of a fused cluster: their shape, which are unrolled, which runs in vectors and which threads share.
Lowered lower(const ir::Program& program, const Fusion& fusion, const Cluster& cluster);

}  // namespace plait::cpu
