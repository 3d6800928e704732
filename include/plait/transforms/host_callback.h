#pragma once

#include <concepts>
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>

#include "plait/transforms/flat_function.h"

namespace plait {

namespace detail {

Tensors flat_host_callback(std::string name, const Tensors& like, std::function<Tensors(const Tensors&)> function,
                           const Tensors& arguments, const std::string& plain_arguments);

}  // namespace detail

/// Calls `function(arguments...)` each time that the program gets here, with its tensors on the host, and returns the
/// result, which must have the structure, dtypes and shapes of the tree `like`. It keeps a copy of `function`.
/// Callbacks, checks and prints happen in the order in which they are written, and none is merged with another or
/// dropped.
///
/// If `function` throws, the call throws and assigns to no variable. Under `vmap` and `Replicas::run` it is called for
/// each example or replica. It has no derivative, cannot be saved, and must not assign to a variable itself.
template <class Result, class F, class... Given>
  requires std::invocable<const F&, const Given&...>
Result host_callback(std::string name, const Result& like, F function, const Given&... arguments) {
  const std::tuple<Given...> all(arguments...);
  auto flat = [function = std::move(function), skeleton = map_tensors(all, [](const Tensor&) {
                                                 return detail::placeholder();
                                               })](const detail::Tensors& values) {
    const Result result = std::apply(function, with_tensors(skeleton, values));
    return tensors_of(result);
  };
  return with_tensors(like,
                      detail::flat_host_callback(std::move(name), tensors_of(like), std::move(flat), tensors_of(all),
                                                 detail::values_text(detail::plain_leaves(all))));
}

/// The same for a function that returns nothing.
template <class F, class... Given>
  requires std::invocable<const F&, const Given&...>
void host_callback(std::string name, F function, const Given&... arguments) {
  static_assert(
      std::is_void_v<std::invoke_result_t<const F&, const Given&...>>,
      "a host callback that returns something needs an example of it: host_callback(name, like, function, ...)");
  const auto returning = [function = std::move(function)](const Given&... given) {
    function(given...);
    return std::monostate();
  };
  host_callback(std::move(name), std::monostate(), returning, arguments...);
}

}  // namespace plait
