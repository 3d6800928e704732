#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/graph/tile_batch.h"
#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/memory/block.h"
#include "passes/aliases.h"

namespace plait::cpu {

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
  // What fits in the shared cache is quicker to keep. Tests that guard pages reach this with small programs.
  p = rematerialize(tidied(p), guards_pages() ? 0 : 32 << 20);
  return tile_batch(p);
}

}  // namespace plait::cpu
