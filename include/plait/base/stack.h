#pragma once

#include <cstddef>
#include <optional>
#include <type_traits>

#include "plait/base/function_ref.h"

// Compilers and parsers recurse deeply, and a host may call from a thread or a fiber that has only 64 KB of stack.
namespace plait::detail {

/// What Plait's passes, LLVM and oneDNN may use. A thread with the usual 8 MB has this much to spare.
inline constexpr std::size_t large_stack_bytes = std::size_t{6} << 20;

/// Runs `work` on this thread with at least `bytes` of stack: its own if that has the room, and else a new one.
void run_on_large_stack(FunctionRef<void()> work, std::size_t bytes = large_stack_bytes);

/// The same for work that has a result.
template <class Work>
std::invoke_result_t<Work> on_large_stack(const Work& work) {
  std::optional<std::invoke_result_t<Work>> result;
  run_on_large_stack([&] { result.emplace(work()); });
  return std::move(*result);
}

}  // namespace plait::detail
