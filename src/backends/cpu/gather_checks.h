#pragma once

#include "ir/program.h"

namespace plait::cpu {

/// Makes the checks between two other effects or loops one test. Only if that fails are they done one by one.
ir::ProgramPtr gather_checks(const ir::ProgramPtr& program);

}  // namespace plait::cpu
