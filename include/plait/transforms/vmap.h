#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/transforms/flat_function.h"

namespace plait {

/// For each argument of `vmap`, the axis of its tensors that holds the examples, or `unmapped`.
using MappedAxes = std::vector<std::optional<std::int64_t>>;

/// Marks an argument that every example gets whole.
inline constexpr std::nullopt_t unmapped = std::nullopt;

namespace detail {

/// `arguments` holds the tensors of each argument.
Tensors flat_vmap(FlatFunction function, const std::vector<Tensors>& arguments, const MappedAxes& axes);

}  // namespace detail

/// A function that calls `function` on every example at once, and stacks the results along a new first axis.
/// Without `axes`, the examples lie along the first axis of every tensor in the arguments.
///
/// Each example draws its own random numbers, the same that a loop would. Variables are shared, so what is assigned
/// to one must not depend on the example, and is assigned once.
template <class F>
auto vmap(F function, MappedAxes axes = {}) {
  return [function = std::move(function), axes = std::move(axes)]<class... Given>(const Given&... given) {
    detail::ResultTree<detail::ResultOf<F, Given&...>> result;
    const auto flat = [&](const detail::Tensors& inputs) {
      return detail::call_with_tensors([&](Given&... each) { return result.call(function, each...); }, inputs,
                                       given...);
    };
    return result.with(detail::flat_vmap(flat, {tensors_of(given)...}, axes));
  };
}

}  // namespace plait
