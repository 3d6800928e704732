#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "plait/tensor/tensor.h"

// Types that let calls read as they do in NumPy.
namespace plait {

/// A tensor or a C++ number. It borrows the tensor, so use it only as a parameter.
class Operand {
 public:
  Operand(const Tensor& value) : tensor_(&value) {}
  Operand(Scalar value) : number_(value) {}
  template <Number T>
  Operand(T value) : number_(value) {}

  /// The tensor, or null for a number.
  const Tensor* tensor() const { return tensor_; }
  /// The number, if there is no tensor.
  Scalar number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar number_ = 0;
};

/// Python's `None`: a bound or an axis that is left open.
inline constexpr std::nullopt_t none = std::nullopt;

namespace detail {

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

}  // namespace detail

/// One axis, a list of axes, or `none` for all of them. -1 is the last axis.
class Axes {
 public:
  Axes(std::nullopt_t /*all*/) : all_(true) {}
  template <detail::Integer T>
  Axes(T axis) : list_{static_cast<std::int64_t>(axis)} {}
  Axes(std::initializer_list<std::int64_t> list) : list_(list) {}
  Axes(const Dims& list) : list_(list) {}

  /// Whether it stands for every axis, and otherwise the axes as they were given.
  bool is_all() const { return all_; }
  const Dims& list() const { return list_; }

 private:
  Dims list_;
  bool all_ = false;
};

/// Whether reduced axes stay in the result with size 1.
enum class KeepDims : bool { no, yes };
/// `sum(x, 1, keepdims)`.
inline constexpr KeepDims keepdims = KeepDims::yes;

/// How many elements to add before and after those of one axis.
struct Margin {
  /// Before the first element, and after the last.
  std::int64_t low = 0;
  std::int64_t high = 0;
};

/// What an index held in a tensor does when it is out of range.
enum class OutOfRange : std::uint8_t {
  error,  ///< The call throws, and names the op, the index and the size.
  zero,   ///< It reads 0.
  drop,   ///< Its write is left out.
  clamp,  ///< It stands for the nearest index that is in range.
};

}  // namespace plait
