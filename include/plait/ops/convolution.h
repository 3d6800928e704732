#pragma once

#include <cstdint>
#include <initializer_list>

#include "plait/ops/parameters.h"
#include "plait/tensor/tree.h"

// Sliding windows over [batch, space..., channels], with 1 to 3 spatial axes.
namespace plait {

/// One number for all spatial axes, or one for each: `2` or `{2, 1}`.
struct Spatial {
  Spatial() = default;
  template <detail::Integer T>
  Spatial(T each) : values{static_cast<std::int64_t>(each)} {}
  Spatial(std::initializer_list<std::int64_t> list) : values(list) {}
  Spatial(const Dims& list) : values(list) {}

  /// One number for all spatial axes, or one for each.
  Dims values;
  PLAIT_FIELDS(values);
};

/// What surrounds the spatial axes: `Padding::valid`, `Padding::same`, one amount for all sides, or a margin for each
/// axis, as in `{{1, 0}, {2, 2}}`.
struct Padding {
  /// `valid` adds nothing. `same` adds enough for ceil(size / stride) windows, with any odd element at the end.
  enum Rule : std::uint8_t { valid, same };

  Padding(Rule named = valid) : rule(named) {}
  template <detail::Integer T>
  Padding(T amount) : low{static_cast<std::int64_t>(amount)}, high(low) {}
  Padding(std::initializer_list<Margin> margins) {
    for (const Margin& margin : margins) {
      low.push_back(margin.low);
      high.push_back(margin.high);
    }
  }
  /// `{1, 2}` could be one margin or two amounts, so write margins in full.
  Padding(std::initializer_list<int> ambiguous) = delete;

  /// What is added before and after the spatial axes: one amount for all, one for each, or none to follow `rule`.
  Dims low, high;
  Rule rule = valid;
  PLAIT_FIELDS(low, high, rule);
};

/// How a filter moves over its input.
struct ConvOptions {
  /// The distance between one window and the next.
  Spatial strides = 1;
  /// What is added around the input.
  Padding padding = Padding::valid;
  /// The distance between the filter's taps.
  Spatial dilations = 1;
  /// The channels fall into this many equal groups, which do not mix.
  std::int64_t groups = 1;
  PLAIT_FIELDS(strides, padding, dilations, groups);
};

/// The correlation of `x` with a filter of shape [space..., input channels / groups, output channels].
[[nodiscard]] Tensor conv(const Tensor& x, const Tensor& filter, const ConvOptions& options = {});

/// The transpose of `conv` with the same filter and options, so the filter is [space..., output channels / groups,
/// input channels]. With `Padding::same`, each size is multiplied by its stride. Otherwise the result has the smallest
/// size that `conv` takes to that of `x`, plus `output_padding`, which must be less than the stride.
[[nodiscard]] Tensor conv_transpose(const Tensor& x, const Tensor& filter, const ConvOptions& options = {},
                                    const Spatial& output_padding = 0);

/// How a pooling window moves.
struct PoolOptions {
  /// The window's own size, unless given.
  Spatial strides;
  /// What is added around the input.
  Padding padding = Padding::valid;
  PLAIT_FIELDS(strides, padding);
};

/// The largest element of each window. The gradient goes to the first of equal ones.
[[nodiscard]] Tensor max_pool(const Tensor& x, const Spatial& window, const PoolOptions& options = {});
/// The mean of each window. Padding is not counted.
[[nodiscard]] Tensor avg_pool(const Tensor& x, const Spatial& window, const PoolOptions& options = {});

}  // namespace plait
