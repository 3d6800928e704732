#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include "plait/runtime/native_kernel.h"
#include "runtime/backend.h"

// How effects happen. The CPU runs each as a step of its plan. No other back end ever sees one: its checks become
// values that the host reads when the call ends, and the program is cut into stages at its prints and callbacks.
namespace plait::runtime {

/// The host's code for an effect, or for a call that has a native kernel.
NativeKernel kernel_of(const ir::Operation& operation);

/// The position of the first of `count` booleans that is false, or `count`.
inline std::int64_t first_false(const void* flags, std::int64_t count) {
  const void* found = count > 0 ? std::memchr(flags, 0, count) : nullptr;
  return found != nullptr ? static_cast<const char*>(found) - static_cast<const char*>(flags) : count;
}

/// Does an effect at once, on buffers of any device. A callback's results are on the host.
std::vector<Ref<Buffer>> perform(const ir::Operation& effect, Buffers operands);

/// What a run throws when it has already taken the memory of the variables that it updates. Its results are all there,
/// and those for the variables must be committed: after a failed check, they hold the old values.
class LateError : public CheckError {
 public:
  using CheckError::CheckError;
};

/// Compiles a program that has effects for devices that are not all this process's CPU.
std::shared_ptr<const Executable> compile_with_effects(const ir::Program& program, const CompileOptions& options);

}  // namespace plait::runtime
