#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.h"

// Programs as the text that XLA and other MLIR tools read.
namespace plait::stablehlo {

struct Target {
  int replicas = 1;
  /// The results that may take over the memory of a parameter.
  std::vector<runtime::Update> updates;
  /// Whether the device sums products of 16-bit floats in `f32` by itself, as the matrix units of accelerators do.
  bool has_matrix_units = false;
  /// Whether to choose the forms that are fast on XLA's CPU back end.
  bool is_cpu = false;
  ProductPrecision precision = ProductPrecision::full;
  /// The elements of the parameters that become constants of the module, by position. It has no `updates` then.
  std::map<std::size_t, std::shared_ptr<const void>> fixed;
};

/// A module whose function `main` has the program's parameters, results and meaning.
std::string to_module(const ir::Program& program, const Target& target = {});

/// A program without calls or dead code, in the form that XLA fuses.
struct FoldedScales {
  /// With constant scales folded into the convolutions before them, or null if there are none; and without.
  ir::ProgramPtr folded, unfolded;
  /// From the same parameters, whether all folded filters stay within the range of floats. It ends in a `barrier`.
  ir::ProgramPtr can_fold;
};
/// `stable` is that of `runtime::CompileOptions`.
FoldedScales fold_scales(const ir::Program& given, const std::vector<bool>& stable);

}  // namespace plait::stablehlo
