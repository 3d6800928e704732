#pragma once

#include <string>
#include <vector>

#include "expectations.h"
#include "plait/io/state.h"
#include "plait/nn/nn.h"
#include "plait/ops/ops.h"
#include "plait/transforms/grad.h"

namespace plait {

/// A layer that multiplies by one weight.
struct Gain {
  Gain() : Gain(2) {}
  explicit Gain(double value) : weight(tensor(value)) {}

  Variable weight;
  PLAIT_FIELDS(weight);

  Tensor operator()(const Tensor& x) const { return x * weight.value(); }
  float value() const { return weight.value().item<float>(); }
};

using Paths = std::vector<std::string>;

/// The paths of a tree's variables, in the order of the walk.
template <class Tree>
Paths variable_paths(const Tree& tree) {
  return detail::paths_of(detail::named_leaves<Variable>(tree));
}

/// The paths in a tree's file.
template <class Tree>
Paths saved_paths(const Tree& tree) {
  Paths paths;
  for (const auto& entry : io::state_of(tree)) paths.push_back(entry.first);
  return paths;
}

}  // namespace plait
