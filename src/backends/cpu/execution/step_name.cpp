#include "backends/cpu/execution/step_name.h"

#include <algorithm>
#include <set>

#include "backends/cpu/loops/fusion.h"
#include "ir/label.h"
#include "plait/base/error.h"

namespace plait::cpu {
namespace {

using ir::Instruction;

/// All that a kernel computes, in the program's order.
std::vector<const Instruction*> instructions_of(const ir::Program& program, const Cluster& cluster) {
  std::set<ir::Value> seen;
  for (const Cluster::Input& input : cluster.inputs) seen.insert(input.value);
  std::vector<const Instruction*> found;
  for (ir::Values pending = cluster.outputs; !pending.empty();) {
    const ir::Value value = pending.back();
    pending.pop_back();
    const Instruction* producer = program.producer(value);
    if (producer == nullptr || !seen.insert(value).second) continue;
    found.push_back(producer);
    pending.insert(pending.end(), producer->operands.begin(), producer->operands.end());
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

StepName name_of(const ir::Program& program, const Cluster& cluster) {
  const std::vector instructions =
      cluster.routine != nullptr ? std::vector{cluster.routine} : instructions_of(program, cluster);
  // A kernel may repeat cheap work of earlier layers, or of the forward pass, so late instructions count most.
  const auto claim = [&](const Instruction* instruction) {
    const ir::LabelPtr& label = instruction->operation.label;
    const bool computes =
        family(instruction->op()) != ir::Family::source && family(instruction->op()) != ir::Family::view;
    const bool is_backward = label && label->backward;
    return std::tuple(computes, is_backward, label && label->uses_weights(), instruction);
  };
  if (instructions.empty()) return {};
  StepName name{(*std::ranges::max_element(instructions, {}, claim))->operation.label, ir::describe(instructions)};
  if (!cluster.outputs.empty()) name.what += detail::text(" ", program.type(cluster.outputs.back()));
  return name;
}

}  // namespace plait::cpu
