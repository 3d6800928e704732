#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "plait/ops/ops.h"
#include "plait/runtime/profiler.h"

namespace plait {

/// How many kernels prepare weights, on any thread, while `work` runs.
inline std::int64_t packing_steps(detail::FunctionRef<void()> work) {
  Profiler profiler;
  work();
  std::int64_t steps = 0;
  for (const Profile::Row& row : profiler.stop().rows) {
    if (row.activity == Activity::kernel && row.name.find("preparing weights") != std::string::npos) steps += row.count;
  }
  return steps;
}

/// A square matrix of one number. `memory` expires when its elements are freed.
inline Tensor watched_matrix(std::int64_t side, float element, std::weak_ptr<const void>& memory) {
  const auto elements = std::make_shared<std::vector<float>>(side * side, element);
  memory = elements;
  return wrap(elements->data(), {f32, {side, side}}, elements);
}

}  // namespace plait
