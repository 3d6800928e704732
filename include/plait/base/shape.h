#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "plait/base/dtype.h"

namespace plait {

/// The most axes that a tensor may have.
inline constexpr int max_rank = 12;

/// One integer for each of some axes: sizes, strides, paddings or the axes' own numbers. It never allocates.
class Dims {
 public:
  /// As in a standard container, so that `tensor(dims)` works.
  using value_type = std::int64_t;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(values.begin(), values.end()) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(values.begin(), values.end()) {}
  template <class Iterator>
    requires(!std::integral<Iterator>)
  Dims(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  Dims(const Dims&) = default;
  /// A temporary cannot be changed, because `f(x).shape() = ...` would do nothing.
  Dims& operator=(const Dims&) & = default;

  /// `count` times `value`.
  static Dims filled(int count, std::int64_t value);
  /// `first`, `first + 1`, ... up to but not including `last`.
  static Dims range(int first, int last);

  /// These read as those of `std::vector` do, with no check of bounds.
  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t& operator[](std::int64_t i) & { return values_[i]; }
  std::int64_t operator[](std::int64_t i) const& { return values_[i]; }
  std::int64_t back() const { return values_[size_ - 1]; }
  std::int64_t* begin() & { return values_.data(); }
  std::int64_t* end() & { return values_.data() + size_; }
  const std::int64_t* begin() const& { return values_.data(); }
  const std::int64_t* end() const& { return values_.data() + size_; }
  /// The `begin` and `end` of two temporaries would make no range. Name the list first.
  void begin() const&& = delete;
  void end() const&& = delete;

  /// Adds an entry. Throws if there are `max_rank` already.
  void push_back(std::int64_t value) & {
    if (size_ == max_rank) refuse_rank();
    values_[size_++] = value;
  }

  /// Keeps the first `count` entries.
  void truncate(int count) & { size_ = count; }

  /// Whether any entry equals `value`.
  bool contains(std::int64_t value) const;
  /// The product of the entries, which is 1 if there are none.
  std::int64_t product() const {
    std::int64_t result = 1;
    for (const std::int64_t value : *this) result *= value;
    return result;
  }

  /// The entries from `first` up to but not including `last`.
  Dims slice(std::int64_t first, std::int64_t last) const { return {begin() + first, begin() + last}; }
  /// The entries at `positions`, in that order.
  Dims at(const Dims& positions) const;
  /// The entries that are not at `positions`.
  [[nodiscard]] Dims without(const Dims& positions) const;
  /// A copy with `value` at `position`.
  [[nodiscard]] Dims with(std::int64_t position, std::int64_t value) const;

  /// One list after the other.
  friend Dims operator+(Dims first, const Dims& second) {
    for (const std::int64_t value : second) first.push_back(value);
    return first;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void refuse_rank();

  int size_ = 0;
  std::array<std::int64_t, max_rank> values_{};
};

/// The size of each axis of a tensor. Elements are stored in row-major order.
using Shape = Dims;

/// All that is known about a tensor before it is computed.
struct Type {
  /// The type of each element, and the size of each axis.
  DType dtype = f32;
  Shape shape;

  /// The number of axes, of elements, and of bytes in those.
  int rank() const { return shape.size(); }
  std::int64_t size() const { return shape.product(); }
  std::size_t bytes() const { return static_cast<std::size_t>(size()) * size_of(dtype); }
  friend bool operator==(const Type&, const Type&) = default;
};

/// "[2, 3]" and "f32[2, 3]".
std::string to_string(const Dims& dims);
std::string to_string(const Type& type);

/// Throws in the name of `op` if a size is negative or the size in bytes could overflow.
void check_shape(std::string_view op, const Shape& shape);

/// `axis` as a number from 0, where -1 is the last. Throws in the name of `op` if `shape` has no such axis.
int resolve_axis(std::string_view op, std::int64_t axis, const Shape& shape);

/// The shape to which NumPy broadcasts `a` and `b`. Throws in the name of `op` if there is none.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

/// The distance in elements between neighbours along each axis.
Dims row_major_strides(const Shape& shape);

}  // namespace plait
