#include <algorithm>
#include <cstdlib>

#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/graph/tile_batch.h"
#include "backends/cpu/kernels/attention.h"

#include "passes/aliases.h"

namespace plait::cpu {
namespace {

/// By default, what fits in the shared cache is kept, which is quicker.
std::int64_t rematerialize_above() {
  static const char* const megabytes = std::getenv("PLAIT_REMATERIALIZE_MB");
  return (megabytes != nullptr ? std::clamp(std::strtoll(megabytes, nullptr, 10), 0LL, 1LL << 30) : 32) << 20;
}

}  // namespace

ir::ProgramPtr optimize(const ir::Program& program, const std::vector<bool>& stable) {
  const auto tidied = [](const ir::ProgramPtr& p) { return passes::remove_dead_code(*passes::simplify(*p)); };
  ir::ProgramPtr p = passes::inline_calls(*passes::name_composites(program),
                                          [](const ir::Operation& call) { return has_attention_kernel(call); });
  p = passes::run_alone(*p);  // A group's collectives are gone by now.
  p = tidied(p);              // Later passes meet no empty tensor.
  p = passes::accumulate_in_place(passes::lift_writes(*p));
  p = gather_checks(p);
  p = passes::remove_dead_code(*expand_matvecs(*p));
  p = hoist_loop_weights(p);  // What it takes out may need widening.
  p = passes::widen_accumulators(*p, stays_bf16);
  p = expand_transposed_convolutions(*p);
  p = expand_thin_convolutions(*p);
  p = pack_weights(*passes::remove_dead_code(*p), stable);
  p = unstride_convolutions(*p);
  p = split_reductions(*p);
  p = fuse_attention_views(*tidied(p));

  p = rematerialize(tidied(p), rematerialize_above());
  return tile_batch(p);
}

}  // namespace plait::cpu
