#pragma once

#include <memory>

#include "runtime/backend.h"

// Programs that no one back end can run: their devices belong to several back ends or to several processes, or they
// print or call back from a device that cannot.
namespace plait::runtime {

/// Where each replica updates its own copy of the variables, this is how often all take the first one's.
inline constexpr std::uint64_t calls_between_refreshes = 256;

bool needs_stages(const CompileOptions& options);

/// Cuts the program at its collectives, prints and callbacks. Each back end compiles and runs the stages between them
/// for its own devices, and the collectives go through host memory and `options.transport`.
std::shared_ptr<const Executable> compile_in_stages(const ir::Program& program, const CompileOptions& options);

}  // namespace plait::runtime
