// The last part of fusion. A kernel that reads a matmul's result element for element runs on each block of it, on the
// thread that has just computed that block:
//
//   %y = dot %x %w
//   %z %a = kernel of %y %bias %skip    =>    %y %z %a = dot %x %w, then the kernel

#include <algorithm>

#include "backends/cpu/loops/fusion.h"

namespace plait::cpu {
namespace {

using ir::Value;

const Cluster::Input* input_of(const Cluster& cluster, Value value) {
  const auto found = std::ranges::find(cluster.inputs, value, &Cluster::Input::value);
  return found != cluster.inputs.end() ? &*found : nullptr;
}

Cluster with_epilogue(Cluster routine, const Cluster& kernel) {
  routine.epilogue = std::make_shared<const Cluster>(kernel);
  routine.outputs.insert(routine.outputs.end(), kernel.outputs.begin(), kernel.outputs.end());
  for (const Cluster::Input& input : kernel.inputs) {
    if (input.value != routine.outputs[0] && input_of(routine, input.value) == nullptr) routine.inputs.push_back(input);
  }
  return routine;
}

}  // namespace

void attach_epilogues(const ir::Program& program, const ir::Values& updated, Fusion& fusion) {
  // Moving work further would keep values alive for longer, and undo rematerialization.
  constexpr std::ptrdiff_t reach = 6;

  std::vector<bool> is_updated(program.value_count());
  for (const Value result : updated) is_updated[fusion.source[result]] = true;

  std::vector<Cluster>& clusters = fusion.clusters;
  for (auto kernel = clusters.begin(); kernel != clusters.end(); ++kernel) {
    if (kernel->routine != nullptr || std::ranges::count(ir::look_up(is_updated, kernel->outputs), true) > 0) continue;
    // Each routine that it could follow is tried, from the latest back. It can rise to the first that it reads.
    bool can_rise = true;
    for (auto routine = kernel; routine != clusters.begin() && kernel - routine < reach;) {
      --routine;
      const auto is_read = [&](Value output) { return input_of(*kernel, output) != nullptr; };
      if (std::ranges::none_of(routine->outputs, is_read)) continue;
      const Value sums = routine->outputs[0];
      const bool fits = routine->routine != nullptr && takes_epilogue(routine->routine->op()) && !routine->epilogue &&
                        input_of(*kernel, sums)->in_step &&
                        program.type(sums).size() == program.type(kernel->outputs[0]).size();
      const bool can_sink =
          std::none_of(routine, kernel, [&](const Cluster& other) { return input_of(other, sums) != nullptr; });
      if (fits && (can_rise || can_sink)) {
        Cluster both = with_epilogue(std::exchange(*routine, {}), *kernel);
        *kernel = {};
        *(can_rise ? routine : kernel) = std::move(both);
        break;
      }
      can_rise = false;
    }
  }
  std::erase_if(clusters, [](const Cluster& cluster) { return cluster.routine == nullptr && cluster.outputs.empty(); });
}

}  // namespace plait::cpu
