#pragma once

#include <string>

#include "ir/program.h"

namespace plait::cpu {

struct Cluster;

/// How a step of a plan appears in a profile.
struct StepName {
  /// May be null.
  ir::LabelPtr label;
  /// "reduce, exp, div f32[32, 10]".
  std::string what = "copy";
};

StepName name_of(const ir::Program& program, const Cluster& cluster);

}  // namespace plait::cpu
