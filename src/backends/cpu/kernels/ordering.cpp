// The primitives in which each element depends on the others along an axis: sorting and running totals.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "backends/cpu/eager/eager_loops.h"
#include "backends/cpu/kernels/routine.h"
#include "backends/cpu/kernels/view.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Op;

template <class T>
using Key = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

/// An unsigned integer that sorts as `value` does.
template <class T>
Key<T> sort_key(T value) {
  constexpr Key<T> top = Key<T>{1} << (8 * sizeof(Key<T>) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key<T>>(value + T{0});  // -0 + 0 is 0.
    const Key<T> if_negative = -(bits / top);
    const Key<T> if_nan = -static_cast<Key<T>>(std::isnan(value));
    return (bits ^ (if_negative | top)) | if_nan;
  } else {
    return std::is_signed_v<T> ? static_cast<Key<T>>(+value) ^ top : value;
  }
}

/// A key above its position, so that plain comparison is stable.
template <class K>
using Entry = std::conditional_t<sizeof(K) == 8, __uint128_t, std::uint64_t>;

/// Sorts by the bytes of the key, lowest first, which takes no branch that depends on the data.
template <class E>
void radix_sort(std::vector<E>& entries, std::vector<E>& spare) {
  constexpr int digits = sizeof(E) / 2;
  const auto digit = [](E entry, int i) { return static_cast<std::uint8_t>(entry >> (32 + 8 * i)); };
  std::array<std::array<std::uint32_t, 256>, digits> counts{};
  for (const E entry : entries) {
    for (int i = 0; i < digits; ++i) ++counts[i][digit(entry, i)];
  }
  spare.resize(entries.size());
  for (int i = 0; i < digits; ++i) {
    if (counts[i][digit(entries.front(), i)] == entries.size()) continue;
    std::uint32_t before = 0;
    for (std::uint32_t& count : counts[i]) before += std::exchange(count, before);
    for (const E entry : entries) spare[counts[i][digit(entry, i)]++] = entry;
    entries.swap(spare);
  }
}

/// A key that at least `count` of the keys don't exceed, and few more. Each of `2 * count` groups offers its least.
template <class K>
K upper_bound_of_first(const std::vector<K>& keys, std::int64_t count, std::vector<K>& least) {
  const auto groups = static_cast<std::size_t>(std::max<std::int64_t>(2 * count, 32));
  if (2 * groups > keys.size()) return ~K{0};
  least.assign(keys.begin(), keys.begin() + groups);
  for (std::size_t first = groups; first + groups <= keys.size(); first += groups) {
    for (std::size_t i = 0; i < groups; ++i) least[i] = std::min(least[i], keys[first + i]);
  }
  std::nth_element(least.begin(), least.begin() + count - 1, least.end());
  return least[count - 1];
}

/// Writes the positions of the `count` first of each row of `length` values.
template <class T>
void argsort_rows(std::uint32_t* positions, const T* values, std::int64_t rows, std::int64_t length, std::int64_t count,
                  bool reverse) {
  using E = Entry<Key<T>>;
  std::vector<Key<T>> keys(length);
  std::vector<Key<T>> least;
  std::vector<E> entries;
  std::vector<E> spare;
  entries.reserve(length);
  const Key<T> flip = reverse ? ~Key<T>{0} : 0;
  for (; rows > 0; --rows, values += length, positions += count) {
    std::transform(values, values + length, keys.begin(), [&](T value) { return sort_key(value) ^ flip; });
    const Key<T> bound = upper_bound_of_first(keys, count, least);
    entries.clear();
    for (std::int64_t i = 0; i < length; ++i) {
      if (keys[i] <= bound) entries.push_back(static_cast<E>(keys[i]) << 32 | i);
    }
    if (entries.size() < 96) {
      std::sort(entries.begin(), entries.end());
    } else {
      radix_sort(entries, spare);
    }
    std::copy_n(entries.begin(), count, positions);
  }
}

template <class T>
T combine(Op op, T total, T next) {
  switch (op) {
    case Op::add: return static_cast<T>(static_cast<Wrapping<T>>(+total) + static_cast<Wrapping<T>>(+next));
    case Op::mul: return static_cast<T>(static_cast<Wrapping<T>>(+total) * static_cast<Wrapping<T>>(+next));
    case Op::max: return next > total || std::isnan(next) ? next : total;
    default: return next < total || std::isnan(next) ? next : total;
  }
}

/// Running totals along each of some rows, for an axis that is the last.
template <class T>
void accumulate_rows(Op op, T* to, const T* from, std::int64_t rows, std::int64_t count, bool reverse) {
  // Doubles keep a long sum of floats from stalling, and take no longer.
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  const std::int64_t step = reverse ? -1 : 1;
  const auto run = [&](const auto& next_total) {
    for (std::int64_t row = 0; row < rows; ++row) {
      std::int64_t at = row * count + (reverse ? count - 1 : 0);
      Total total = to[at] = from[at];
      for (std::int64_t i = 1; i < count; ++i) {
        at += step;
        total = next_total(total, from[at]);
        to[at] = static_cast<T>(total);
      }
    }
  };
  if (op == Op::add) return run([](Total total, T next) { return combine<Total>(Op::add, total, next); });
  run([&](Total total, T next) { return combine<Total>(op, total, next); });
}

/// The same for sums or products down `width` columns of floats, whose rows are `step` apart.
void accumulate_columns(Op op, float* to, const float* from, std::int64_t width, std::int64_t count,
                        std::int64_t step) {
  std::vector<double> totals(from, from + width);
  std::copy_n(from, width, to);
  const auto run = [&](const auto& next_total) {
    for (std::int64_t at = step; at != count * step; at += step) {
      for (std::int64_t i = 0; i < width; ++i)
        to[at + i] = static_cast<float>(totals[i] = next_total(totals[i], from[at + i]));
    }
  };
  op == Op::add ? run(std::plus()) : run(std::multiplies());
}

}  // namespace

Routine argsort_routine(const ir::Operation& operation, const Type& operand) {
  const std::int64_t length = operand.shape.back();
  const std::int64_t rows = operand.size() / length;
  const std::int64_t count = operation.integer(Attr::count);
  const bool reverse = operation.integer(Attr::reverse) != 0;
  return with_element_type(operand.dtype, [&]<class T>(std::type_identity<T>) {
    return Routine{[=](void* const* buffers, std::byte*) {
      detail::parallel_for(rows, 20.0 * static_cast<double>(length), [&](std::int64_t begin, std::int64_t end) {
        argsort_rows(static_cast<std::uint32_t*>(buffers[0]) + begin * count,
                     static_cast<const T*>(buffers[1]) + begin * length, end - begin, length, count, reverse);
      });
    }};
  });
}

Routine cumulative_routine(const ir::Operation& operation, const Type& operand) {
  const std::int64_t axis = operation.integer(Attr::axis);
  const std::int64_t outer = operand.shape.slice(0, axis).product();
  const std::int64_t count = operand.shape[axis];
  const std::int64_t inner = operand.size() / outer / count;
  const bool reverse = operation.integer(Attr::reverse) != 0;
  const Op op = operation.combine();
  if (inner == 1) {
    return with_element_type(operand.dtype, [&]<class T>(std::type_identity<T>) {
      return Routine{[=](void* const* buffers, std::byte*) {
        detail::parallel_for(outer, 3.0 * static_cast<double>(count), [&](std::int64_t begin, std::int64_t end) {
          accumulate_rows(op, static_cast<T*>(buffers[0]) + begin * count,
                          static_cast<const T*>(buffers[1]) + begin * count, end - begin, count, reverse);
        });
      }};
    });
  }
  const auto size = static_cast<std::int64_t>(size_of(operand.dtype));
  const bool needs_doubles = operand.dtype == f32 && (op == Op::add || op == Op::mul);
  return {[=, combine_rows = RowCombiner(op, operand.dtype)](void* const* buffers, std::byte*) {
    std::array<View, 1> views = {{{reverse ? (count - 1) * inner : 0, {count * inner, 1}}}};
    const Planes planes({outer, inner}, views);
    const std::int64_t step = (reverse ? -inner : inner) * size;
    planes.for_each_tile(0.3 * static_cast<double>(count), [&](const Planes::Tile& tile) {
      const std::int64_t width = tile.end_column - tile.first_column;
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        const std::int64_t at =
            (planes.start(views[0], tile) + row * Planes::row_stride(views[0]) + tile.first_column) * size;
        auto* to = static_cast<std::byte*>(buffers[0]) + at;
        const auto* from = static_cast<const std::byte*>(buffers[1]) + at;
        if (needs_doubles) {
          accumulate_columns(op, reinterpret_cast<float*>(to), reinterpret_cast<const float*>(from), width, count,
                             step / size);
          continue;
        }
        std::copy_n(from, width * size, to);
        for (std::int64_t i = 1; i < count; ++i)
          combine_rows(to + i * step, to + (i - 1) * step, from + i * step, width);
      }
    });
  }};
}

}  // namespace plait::cpu
