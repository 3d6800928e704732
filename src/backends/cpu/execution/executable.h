#pragma once

#include "runtime/backend.h"

namespace plait::cpu {

/// `Backend::compile` for the CPU.
std::shared_ptr<const runtime::Executable> make_executable(const ir::Program& program,
                                                           const runtime::CompileOptions& options);

}  // namespace plait::cpu
