#pragma once

#include <functional>
#include <vector>

#include "plait/transforms/flat_function.h"

// For code that must learn what a function does without calling it more often than it would anyway.
namespace plait::detail {

/// What one call of a function did.
struct Recording {
  /// The variables that it read or assigned.
  std::vector<Variable> variables;
  /// Computes the outputs for other inputs of the same types. It runs none of the function's C++, repeats the same
  /// random numbers, and neither prints nor assigns.
  std::function<Tensors(const Tensors&)> replay;
  /// Whether it holds a `while_loop` or a native kernel, which may never return from an input that it was not made for.
  bool trusts_inputs = false;
  /// Whether it rounds floats to 8-bit integers and multiplies integer matrices, as a quantized network does.
  bool is_quantized = false;
  /// Whether it called compiled functions. A recorded call does not compile those as a plain call does.
  bool has_programs = false;
};

/// Calls `function` and records it. What the function reads on the host and gives back is a constant of the replay.
Recording record_call(FlatFunction function, const Tensors& inputs);

/// Records a compiled function by tracing it, which computes nothing. `replay` may refer to `function`.
Recording record_compiled(FlatFunction function, const Tensors& inputs);

}  // namespace plait::detail
