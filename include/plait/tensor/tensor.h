#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plait/base/error.h"
#include "plait/base/function_ref.h"
#include "plait/base/scalar.h"
#include "plait/base/shape.h"
#include "plait/runtime/array.h"
#include "plait/runtime/device.h"
#include "plait/tensor/handle.h"

namespace plait {

class Index;

/// An immutable array on a device. Copies are cheap and share the elements, and any thread may use or drop one.
class Tensor {
 public:
  /// A tensor with no value, to be assigned later.
  Tensor() = default;
  explicit Tensor(detail::Ref<detail::Array> array) : handle_(std::move(array)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  /// Only a tensor with a name can be assigned to, because `x[1] = y` and `v.value() = y` would change a temporary.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  Tensor& operator=(const Tensor&) && = delete;  // Write x = index_update(x, {1}, y), or v.assign(y).

  /// Whether it has a value. Any other use of one that has none throws.
  bool defined() const { return static_cast<bool>(handle_.read()); }

  /// The dtype and the shape, together and apart. Those of a temporary are copies, which outlive it.
  const Type& type() const& { return array().type(); }
  const Type type() const&& { return type(); }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const& { return type().shape; }
  Shape shape() const&& { return shape(); }
  /// The size of one axis, where -1 is the last.
  std::int64_t shape(std::int64_t axis) const& { return shape()[resolve_axis("shape", axis, shape())]; }
  /// The number of axes.
  int rank() const { return type().rank(); }
  /// The number of elements.
  std::int64_t size() const { return type().size(); }

  /// Where the elements are.
  Device device() const;
  /// The same value on another device. A compiled function runs on one device, so inside one this throws.
  [[nodiscard]] Tensor to(Device device) const;

  /// The only element, converted to `T`.
  template <Number T>
  T item() const {
    if (size() != 1) fail("item: the tensor must have one element, but is ", type(), "; use to_vector");
    T value{};
    copy_to(&value, dtype_of<T>);
    return value;
  }

  /// The elements in row-major order, converted to `T`.
  template <Number T>
  std::vector<T> to_vector() const {
    if constexpr (std::same_as<T, bool>) {
      std::vector<std::uint8_t> bytes(size());
      copy_to(bytes.data(), boolean);
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values(size());
      copy_to(values.data(), dtype_of<T>);
      return values;
    }
  }

  /// Writes all `size()` elements to host memory, converted to `as`.
  void copy_to(void* destination, DType as) const;

  /// NumPy's indexing: see `Index`.
  [[nodiscard]] Tensor operator[](const Index& index) const;
  [[nodiscard]] Tensor operator[](std::initializer_list<Index> indices) const;

  /// For the library's own use.
  detail::Array& array() const {
    const auto& array = handle_.read();
    if (!array) refuse_undefined();
    return *array;
  }

 private:
  [[noreturn]] static void refuse_undefined();

  detail::Handle<detail::Array> handle_;
};

/// A tensor on `cpu:0` whose row-major elements `fill` writes.
[[nodiscard]] Tensor make_tensor(const Type& type, detail::FunctionRef<void(void*)> fill);

/// A tensor over the caller's row-major memory, with no copy. The memory must not change while the tensor, or one
/// that shares it, lives; `owner` is released after that. Plait never writes to it.
[[nodiscard]] Tensor wrap(const void* data, const Type& type, std::shared_ptr<const void> owner = nullptr);

/// The elements of `x` in host memory, kept alive by the pointer. For a CPU tensor this is no copy.
std::shared_ptr<const void> host_data(const Tensor& x);

namespace detail {

/// Copies `count` elements of dtype `from`, which must fill `type`, converting them.
Tensor copy_from_host(const void* data, std::size_t count, DType from, const Type& type);

/// Literals are `f32` unless `f64` is asked for by name.
template <Number T>
inline constexpr DType literal_dtype = std::floating_point<T> ? f32 : dtype_of<T>;

}  // namespace detail

/// A scalar. `tensor(2)` is `i32`, and `tensor(2.0)` is `f32`.
template <Number T>
[[nodiscard]] Tensor tensor(T value, DType dtype = detail::literal_dtype<T>) {
  return detail::copy_from_host(&value, 1, dtype_of<T>, {dtype, {}});
}

/// A vector: `tensor({1, 2, 3})`.
template <Number T>
[[nodiscard]] Tensor tensor(std::initializer_list<T> values, DType dtype = detail::literal_dtype<T>) {
  return detail::copy_from_host(values.begin(), values.size(), dtype_of<T>, {dtype, {std::ssize(values)}});
}

/// A matrix: `tensor({{1, 2}, {3, 4}})`.
template <Number T>
[[nodiscard]] Tensor tensor(std::initializer_list<std::initializer_list<T>> rows,
                            DType dtype = detail::literal_dtype<T>) {
  const std::int64_t columns = rows.size() == 0 ? 0 : std::ssize(*rows.begin());
  const auto values = std::make_unique<T[]>(rows.size() * columns);
  std::size_t count = 0;
  for (const auto& row : rows) {
    if (std::ssize(row) != columns) fail("tensor: rows must be equally long, but have ", columns, " and ", row.size());
    for (const T value : row) values[count++] = value;
  }
  return detail::copy_from_host(values.get(), count, dtype_of<T>, {dtype, {std::ssize(rows), columns}});
}

/// A copy of a `std::vector`, `std::array` or `std::span` of numbers, in their own dtype, with this shape.
template <class Values, Number T = typename Values::value_type>
[[nodiscard]] Tensor tensor(const Values& values, const Shape& shape) {
  if constexpr (std::same_as<Values, std::vector<bool>>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return detail::copy_from_host(bytes.data(), bytes.size(), boolean, {boolean, shape});
  } else {
    return detail::copy_from_host(values.data(), values.size(), dtype_of<T>, {dtype_of<T>, shape});
  }
}

/// The same, as a vector.
template <class Values, Number T = typename Values::value_type>
[[nodiscard]] Tensor tensor(const Values& values) {
  return tensor(values, Shape{std::ssize(values)});
}

}  // namespace plait
