#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "plait/ops/parameters.h"

// Reading and replacing parts of a tensor. An index that is out of range is an error, in compiled code too.
namespace plait {

/// Python's `start:stop:step`.
struct Slice {
  /// The first position and the one past the last, each the end of the axis unless given, and the stride.
  std::optional<std::int64_t> start, stop;
  std::int64_t step = 1;
};
/// `slice()` is `:`, `slice(2)` is `2:`, `slice(none, 3)` is `:3`, and `slice(none, none, -1)` is `::-1`.
inline Slice slice(std::optional<std::int64_t> start = none, std::optional<std::int64_t> stop = none,
                   std::int64_t step = 1) {
  return {start, stop, step};
}

/// A slice whose start is known only at run time.
struct DynamicSlice {
  /// The first position, as an integer scalar, and how many follow from there.
  Tensor start;
  std::int64_t count = 0;
};
/// `count` elements from an integer scalar `start`, which counts from the end if negative. It is in range if they
/// all exist, and of the other choices takes only `OutOfRange::clamp`.
inline DynamicSlice dynamic_slice(Tensor start, std::int64_t count) { return {std::move(start), count}; }

/// Python's `...`: all of the axes that the other indices leave.
struct Ellipsis {};
inline constexpr Ellipsis ellipsis{};

/// A new axis of size 1.
struct NewAxis {};
inline constexpr NewAxis newaxis{};

/// One entry in `x[{...}]`, with NumPy's meaning. Negative integers count from the end.
class Index {
 public:
  /// The kinds of entry.
  using Value = std::variant<std::int64_t, Slice, DynamicSlice, Tensor, Ellipsis, NewAxis>;

  template <detail::Integer T>
  Index(T position) : value_(static_cast<std::int64_t>(position)) {}
  Index(Slice range) : value_(range) {}
  Index(DynamicSlice range) : value_(std::move(range)) {}
  Index(Tensor positions) : value_(std::move(positions)) {}
  Index(Ellipsis rest) : value_(rest) {}
  Index(NewAxis added) : value_(added) {}

  /// The entry as it was given.
  const Value& value() const { return value_; }

 private:
  Value value_;
};

/// `x[{...}]`, for a list that is built at run time or that may be out of range.
[[nodiscard]] Tensor subscript(const Tensor& x, const std::vector<Index>& indices,
                               OutOfRange outside = OutOfRange::error);

/// How an update meets the element that is there. Of several that `replace` one element, the last stays.
enum class Combine : std::uint8_t { replace, add, multiply, max, min };
/// A copy of `x` after NumPy's `x[indices] = values`. The values broadcast, and must promote to the dtype of `x`.
[[nodiscard]] Tensor index_update(const Tensor& x, const std::vector<Index>& indices, Operand values,
                                  Combine combine = Combine::replace, OutOfRange outside = OutOfRange::error);

/// The entries of `x` along `axis` at `indices`, whose shape replaces that axis. Negative ones count from the end.
[[nodiscard]] Tensor take(const Tensor& x, const Tensor& indices, std::int64_t axis = 0,
                          OutOfRange outside = OutOfRange::error);
/// The same with an index for each position in the other axes, as `argsort` gives them.
[[nodiscard]] Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis = -1,
                                     OutOfRange outside = OutOfRange::error);

/// `x[:, ..., i0, i1, ...]` with `i0` at `axis`, except that negative indices are out of range too.
[[nodiscard]] Tensor gather(const Tensor& x, const std::vector<Tensor>& indices, std::int64_t axis = 0,
                            OutOfRange outside = OutOfRange::error);
/// A copy of `x` with `updates` combined into the places that `gather` would read.
[[nodiscard]] Tensor scatter(const Tensor& x, const std::vector<Tensor>& indices, Operand updates,
                             std::int64_t axis = 0, Combine combine = Combine::replace,
                             OutOfRange outside = OutOfRange::error);

namespace detail {

/// `gather`, with errors in the name of `op`.
Tensor gather_as(std::string_view op, const Tensor& x, const std::vector<Tensor>& indices, std::int64_t axis,
                 OutOfRange outside);

}  // namespace detail

}  // namespace plait
