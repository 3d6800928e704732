#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace plait {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };
using enum DType;

namespace detail {

struct DTypeTraits {
  enum Kind : std::uint8_t { logical, signed_integer, unsigned_integer, floating };

  std::string_view name;
  Kind kind;
  std::uint8_t bytes;
  DType accumulator;
};

/// The one row for each dtype. The switch has no `default`, so a dtype without a row does not compile.
constexpr DTypeTraits row_of(DType dtype) {
  switch (dtype) {
    case boolean: return {"bool", DTypeTraits::logical, 1, boolean};
    case i8: return {"i8", DTypeTraits::signed_integer, 1, i8};
    case i16: return {"i16", DTypeTraits::signed_integer, 2, i16};
    case i32: return {"i32", DTypeTraits::signed_integer, 4, i32};
    case i64: return {"i64", DTypeTraits::signed_integer, 8, i64};
    case u8: return {"u8", DTypeTraits::unsigned_integer, 1, u8};
    case u16: return {"u16", DTypeTraits::unsigned_integer, 2, u16};
    case u32: return {"u32", DTypeTraits::unsigned_integer, 4, u32};
    case u64: return {"u64", DTypeTraits::unsigned_integer, 8, u64};
    case f16: return {"f16", DTypeTraits::floating, 2, f32};
    case bf16: return {"bf16", DTypeTraits::floating, 2, f32};
    case f32: return {"f32", DTypeTraits::floating, 4, f32};
    case f64: return {"f64", DTypeTraits::floating, 8, f64};
  }
  return {};
}

}  // namespace detail

/// How many dtypes there are. They are numbered from 0.
inline constexpr int dtype_count = [] {
  int count = 0;
  while (detail::row_of(static_cast<DType>(count)).bytes > 0) ++count;
  return count;
}();

namespace detail {

inline constexpr auto dtype_table = [] {
  std::array<DTypeTraits, dtype_count> table{};
  for (int i = 0; i < dtype_count; ++i) table[i] = row_of(static_cast<DType>(i));
  return table;
}();

constexpr const DTypeTraits& dtype_traits(DType dtype) { return dtype_table[static_cast<int>(dtype)]; }

}  // namespace detail

/// The kind of a dtype. `boolean` is none of these.
constexpr bool is_floating(DType dtype) { return detail::dtype_traits(dtype).kind == detail::DTypeTraits::floating; }
constexpr bool is_signed_integer(DType dtype) {
  return detail::dtype_traits(dtype).kind == detail::DTypeTraits::signed_integer;
}
constexpr bool is_unsigned_integer(DType dtype) {
  return detail::dtype_traits(dtype).kind == detail::DTypeTraits::unsigned_integer;
}
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }

/// The bytes in one element.
constexpr std::size_t size_of(DType dtype) { return detail::dtype_traits(dtype).bytes; }

/// The dtype in which sums and products of `dtype` are kept: `f32` for the 16-bit floats.
constexpr DType accumulator_of(DType dtype) { return detail::dtype_traits(dtype).accumulator; }

/// The name as it is written in code, except that `boolean` is "bool".
std::string_view to_string(DType dtype);

/// A C++ type that a dtype matches.
template <class T>
concept Number = std::integral<T> || std::same_as<T, float> || std::same_as<T, double>;

/// The dtype with the layout of `T`.
template <Number T>
inline constexpr DType dtype_of = [] {
  if (std::same_as<T, bool>) return boolean;
  if (std::floating_point<T>) return sizeof(T) == 4 ? f32 : f64;
  if (std::signed_integral<T>) return sizeof(T) == 1 ? i8 : sizeof(T) == 2 ? i16 : sizeof(T) == 4 ? i32 : i64;
  return sizeof(T) == 1 ? u8 : sizeof(T) == 2 ? u16 : sizeof(T) == 4 ? u32 : u64;
}();

}  // namespace plait
