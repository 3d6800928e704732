#pragma once

#include <cstdint>
#include <memory>

#include "backends/cpu/loops/nest.h"
#include "backends/cpu/target.h"

namespace plait::cpu {

/// The machine code of a nest, which is freed with the last pointer to it.
struct Kernel {
  /// `sizes` starts with the ranges of the shared loops. That of the innermost loop starts at a multiple of `grain`.
  void (*run)(void* const* buffers, const std::int64_t* sizes) = nullptr;
  std::int64_t grain = 1;
};

/// Compiles a nest on this thread, unless an equal one was compiled recently or is in the disk cache.
std::shared_ptr<const Kernel> compile_kernel(const Nest& nest);

}  // namespace plait::cpu
