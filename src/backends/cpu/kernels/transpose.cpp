#include "backends/cpu/kernels/transpose.h"

#include <algorithm>

#include "backends/cpu/kernels/highway_targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/transpose.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

void transpose_in_squares(std::uint32_t* to, std::int64_t to_stride, const std::uint32_t* from,
                          std::int64_t from_stride, std::int64_t rows, std::int64_t columns) {
  constexpr hn::ScalableTag<std::uint32_t> tag;
  constexpr std::int64_t side = hn::MaxLanes(tag);
  // A band of columns at a time, so that the lines and pages in use stay few.
  constexpr std::int64_t band = 64;
  for (std::int64_t first = 0; first < columns; first += band) {
    for (std::int64_t row = 0; row < rows; row += side) {
      for (std::int64_t column = first; column < std::min(first + band, columns); column += side) {
        const std::int64_t height = std::min(side, rows - row);
        const std::int64_t width = std::min(side, columns - column);
        hn::Vec<decltype(tag)> square[side];
        HWY_UNROLL(16)
        for (int i = 0; i < side; ++i) {
          const std::uint32_t* source = from + (column + std::min<std::int64_t>(i, width - 1)) * from_stride + row;
          square[i] = height == side ? hn::LoadU(tag, source) : hn::LoadN(tag, source, height);
        }
        transpose_square(tag, square);
        HWY_UNROLL(16)
        for (int i = 0; i < side; ++i) {
          if (i >= height) break;
          std::uint32_t* place = to + (row + i) * to_stride + column;
          width == side ? hn::StoreU(square[i], tag, place) : hn::StoreN(square[i], tag, place, width);
        }
      }
    }
  }
}

void reverse_in_vectors(std::uint32_t* to, const std::uint32_t* from, std::int64_t count) {
  constexpr hn::ScalableTag<std::uint32_t> tag;
  constexpr std::int64_t lanes = hn::MaxLanes(tag);
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::StoreU(hn::Reverse(tag, hn::LoadU(tag, from - i - (lanes - 1))), tag, to + i);
  for (; i < count; ++i) to[i] = from[-i];
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

HWY_EXPORT(transpose_in_squares);
HWY_EXPORT(reverse_in_vectors);

void transpose_words(std::uint32_t* to, std::int64_t to_stride, const std::uint32_t* from, std::int64_t from_stride,
                     std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose_in_squares)(to, to_stride, from, from_stride, rows, columns);
}

void reverse_words(std::uint32_t* to, const std::uint32_t* from, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(reverse_in_vectors)(to, from, count);
}

}  // namespace plait::cpu
#endif
