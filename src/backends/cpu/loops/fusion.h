#pragma once

#include <memory>
#include <vector>

#include "ir/program.h"

// Decides which values of a program exist in memory, and which step computes each.
namespace plait::cpu {

/// A routine, or a kernel that computes values of one size and inlines all that leads to them and is not stored.
struct Cluster {
  /// Null for a kernel.
  const ir::Instruction* routine = nullptr;
  /// The kernel that finishes each block of a matmul's or a convolution's result, or null. That result is then the
  /// first of `outputs`, and the kernel's own follow.
  std::shared_ptr<const Cluster> epilogue;
  /// The stored values that it computes. A kernel writes only those among them that are also `outputs`.
  ir::Values members, outputs;

  struct Input {
    ir::Value value;
    /// Whether each element is read only for the output element at the same position.
    bool in_step;
  };
  /// Each appears once.
  std::vector<Input> inputs;

  /// The size of a kernel's code. The limit bounds the time to compile it, and the recursion that lowers it.
  int weight = 0;
  static constexpr int heaviest = 400;
};

struct Fusion {
  /// In an order in which they can run.
  std::vector<Cluster> clusters;
  /// The value that has the same elements in the same order, before any reshapes. Clusters name only such values.
  ir::Values source;
};

/// `updated` are the results that may overwrite a parameter, which only a kernel of its own can do.
Fusion fuse(const ir::Program& program, const ir::Values& updated);

constexpr bool takes_epilogue(ir::Op op) {
  return op == ir::Op::dot || op == ir::Op::conv || op == ir::Op::conv_input_grad || op == ir::Op::packed_conv ||
         op == ir::Op::winograd_conv;
}

/// For `fuse`. `clusters` has an entry for each instruction, and `required` marks what a routine or the caller reads.
std::vector<Cluster> merge_kernels(const ir::Program& program, std::vector<Cluster> clusters,
                                   std::vector<bool> required);
/// And lastly: makes the kernel that first reads a matmul or a convolution, element for element, its epilogue.
void attach_epilogues(const ir::Program& program, const ir::Values& updated, Fusion& fusion);

}  // namespace plait::cpu
