#pragma once

#include <cstdint>
#include <string_view>

#include "plait/ops/parameters.h"

// What ops do about indices that are out of range. The primitives read 0 there and drop the write, so an error is a
// `check` before them.
namespace plait::detail {

enum class Access : bool { read, write };

/// One op's rule for its indices.
class Bounds {
 public:
  /// Throws if `outside` makes no sense for this kind of access.
  Bounds(std::string_view op, OutOfRange outside, Access access);

  /// `index`, checked or clamped, as positions along an axis of `size`.
  Tensor positions(const Tensor& index, int axis, std::int64_t size) const;
  /// The same, where negative indices count from the end.
  Tensor positions_from_start(const Tensor& index, int axis, std::int64_t size) const;
  /// The same for the start of `count` neighbouring elements.
  Tensor start_of_slice(const Tensor& start, std::int64_t count, int axis, std::int64_t size) const;

 private:
  Tensor bounded(const Tensor& index, std::int64_t lowest, int axis, std::int64_t size) const;

  std::string_view op_;
  OutOfRange outside_;
};

}  // namespace plait::detail
