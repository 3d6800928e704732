#pragma once

#include "backends/cpu/kernels/onednn.h"

namespace plait::cpu {

/// Any convolution of `f32`, or either of its transposes, as a sum of small matmuls: one for each tap of the filter,
/// row of pixels and group. It serves those that oneDNN has only a reference kernel for, which vary by processor.
Routine conv_by_taps(const ir::Operation& operation, const ConvArrays& arrays);

}  // namespace plait::cpu
