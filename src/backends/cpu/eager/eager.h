#pragma once

#include "backends/cpu/memory/host_buffer.h"

namespace plait::cpu {

/// `Backend::run` for the CPU.
Ref<Buffer> run_eagerly(const ir::Operation& operation, runtime::Buffers operands, const Type& result, Device device);

}  // namespace plait::cpu
