// Gather and scatter. Both see their array as [outer, places, row] and their indices as a list of places.

#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "backends/cpu/eager/eager_loops.h"
#include "backends/cpu/kernels/routine.h"
#include "backends/cpu/kernels/view.h"
#include "backends/cpu/memory/block.h"
#include "backends/cpu/memory/undo_log.h"

namespace plait::cpu {
namespace {

using ir::Op;

constexpr std::int64_t nowhere = -1;

class Indexing {
 public:
  Indexing(const ir::Operation& operation, ir::OperandTypes operands)
      : first_index_(operation.op == Op::gather ? 1 : 2) {
    const Type& array = *operands[0];
    const std::int64_t axis = operation.integer(ir::Attr::axis);
    for (const Type* index : operands.subspan(first_index_)) {
      indices_.push_back(*index);
      selected_ = broadcast_shapes("gather", selected_, index->shape);
    }
    limits_ = array.shape.slice(axis, axis + std::ssize(indices_));
    outer = array.shape.slice(0, axis).product();
    places = limits_.product();
    count = selected_.product();
    row = array.size() / outer / places;
    row_bytes = row * size_of(array.dtype);
  }

  std::size_t scratch_bytes() const { return 2 * count * sizeof(std::int64_t); }

  /// The place that each selected element names, or `nowhere`.
  std::int64_t* find_places(void* const* buffers, std::byte* scratch) const {
    auto* found = reinterpret_cast<std::int64_t*>(scratch);
    for (std::size_t i = 0; i < indices_.size(); ++i) {
      const void* index = buffers[1 + first_index_ + i];
      if (indices_[i].size() != count) {
        copy_view(selected_, size_of(indices_[i].dtype), found + count, {0, row_major_strides(selected_)}, index,
                  broadcast_view(indices_[i].shape, selected_));
        index = found + count;
      }
      with_element_type(indices_[i].dtype, [&]<class T>(std::type_identity<T>) {
        detail::parallel_for(
            count, 1.5, [&, limit = limits_[i], is_first = i == 0](std::int64_t begin, std::int64_t end) {
              for (std::int64_t j = begin; j < end; ++j) {
                const auto position = static_cast<std::int64_t>(
                    static_cast<const T*>(index)[j]);  // NOLINT(bugprone-signed-char-misuse): a number.
                const std::int64_t so_far = is_first ? 0 : found[j];
                found[j] = so_far == nowhere || position < 0 || position >= limit ? nowhere : so_far * limit + position;
              }
            });
      });
    }
    return found;
  }

  std::int64_t outer, places, count, row;
  std::size_t row_bytes;

 private:
  std::size_t first_index_;
  std::vector<Type> indices_;
  Shape limits_, selected_;
};

/// Calls `visit` with `bytes`, as a constant if it is the size of one element, so that copies become single moves.
auto with_row_bytes(std::size_t bytes, const auto& visit) {
  if (bytes == 4) return visit(std::integral_constant<std::size_t, 4>());
  if (bytes == 8) return visit(std::integral_constant<std::size_t, 8>());
  return visit(bytes);
}

/// How many rows ahead to ask for those that lie at random, which the processor cannot foresee.
constexpr std::int64_t lookahead = 8;

/// The processor follows a long row by itself, and overlaps the loads of short ones.
void prefetch_row(const std::byte* row, std::size_t bytes) {
  if (bytes < cache_line) return;
  for (std::size_t offset = 0; offset < std::min(bytes, 4 * cache_line); offset += cache_line)
    __builtin_prefetch(row + offset);
}

void gather_rows(std::byte* to, const std::byte* from, const std::int64_t* places, std::int64_t count, auto bytes) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i) {
    if (i + lookahead < count && places[i + lookahead] != nowhere)
      prefetch_row(from + places[i + lookahead] * bytes, bytes);
    if (places[i] == nowhere) [[unlikely]] {
      std::memset(to + i * bytes, 0, bytes);
    } else {
      std::memcpy(to + i * bytes, from + places[i] * bytes, bytes);
    }
  }
}

void gather(const Indexing& in, const std::int64_t* found, std::byte* result, const std::byte* array) {
  const double cycles = 3 + 0.05 * static_cast<double>(in.row_bytes);
  with_row_bytes(in.row_bytes, [&](auto bytes) {
    detail::parallel_for(in.outer * in.count, cycles, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t plane = begin / in.count; plane * in.count < end; ++plane) {
        const std::int64_t first = std::max<std::int64_t>(begin - plane * in.count, 0);
        gather_rows(result + (plane * in.count + first) * bytes, array + plane * in.places * bytes, found + first,
                    std::min(end - plane * in.count, in.count) - first, bytes);
      }
    });
  });
}

/// Each task owns some of the result's rows, so updates land in order with no locks. With few planes, each is cut into
/// bands of places, and the updates are first sorted by band, so that a task reads only its own.
class Scatter {
 public:
  explicit Scatter(const Indexing& in) : in_(in) {
    const double cycles = 2 + 0.1 * static_cast<double>(in.row_bytes);
    const int tasks = std::min(detail::task_count(in.outer * in.count, cycles), detail::pool_size());
    groups_ = static_cast<int>(std::min<std::int64_t>(tasks, in.outer));
    // To sort an update takes as long as to land a short row.
    if (in.outer > 1 || in.row_bytes >= cache_line)
      bands_ = static_cast<int>(std::min<std::int64_t>(tasks / groups_, in.places));
  }

  std::size_t scratch_bytes() const { return in_.scratch_bytes() + sizeof(std::int64_t) * bands_ * (bands_ + 1); }

  /// `land(to, from)` applies one row of updates.
  void run(void* const* buffers, std::byte* scratch, auto row_bytes, const auto& land) const {
    auto* const result = static_cast<std::byte*>(buffers[0]);
    std::int64_t* const found = in_.find_places(buffers, scratch);
    std::int64_t* const order = found + in_.count;
    std::int64_t* const bounds = order + in_.count;
    if (UndoLog::Array* array = UndoLog::find(result)) save(*array, found);
    const auto land_each = [&](std::int64_t plane, std::int64_t begin, std::int64_t end, const auto& update_at) {
      std::byte* const to = result + plane * in_.places * row_bytes;
      const std::byte* const from = static_cast<const std::byte*>(buffers[2]) + plane * in_.count * row_bytes;
      for (std::int64_t i = begin; i < end; ++i) {
        if (row_bytes >= cache_line && i + lookahead < end && found[update_at(i + lookahead)] != nowhere) {
          prefetch_row(to + found[update_at(i + lookahead)] * row_bytes, row_bytes);
          prefetch_row(from + update_at(i + lookahead) * row_bytes, row_bytes);
        }
        const std::int64_t j = update_at(i);
        if (found[j] != nowhere) land(to + found[j] * row_bytes, from + j * row_bytes);
      }
    };
    const auto run_task = [&](int task) {
      const int group = task / bands_;
      for (std::int64_t plane = in_.outer * group / groups_; plane < in_.outer * (group + 1) / groups_; ++plane) {
        if (bands_ == 1) land_each(plane, 0, in_.count, std::identity());
        for (int chunk = 0; bands_ > 1 && chunk < bands_; ++chunk) {
          const std::int64_t* own = bounds + chunk * (bands_ + 1) + task % bands_;
          land_each(plane, own[0], own[1], [&](std::int64_t i) { return order[i]; });
        }
      }
    };
    if (groups_ * bands_ == 1) return run_task(0);
    if (bands_ > 1)
      detail::run_tasks(bands_, [&](int chunk) { sort(chunk, found, order, bounds + chunk * (bands_ + 1)); });
    detail::run_tasks(groups_ * bands_, run_task);
  }

 private:
  void save(UndoLog::Array& array, const std::int64_t* found) const {
    for (std::int64_t plane = 0; plane < in_.outer; ++plane) {
      for (const std::int64_t place : std::span(found, in_.count)) {
        if (place != nowhere)
          array.save(static_cast<std::byte*>(array.data) + (plane * in_.places + place) * in_.row_bytes, in_.row_bytes);
      }
    }
  }

  /// A counting sort of one chunk of the updates. Those of band b are then in `order` from `bounds[b]` to the next.
  void sort(int chunk, const std::int64_t* found, std::int64_t* order, std::int64_t* bounds) const {
    const std::int64_t begin = in_.count * chunk / bands_;
    const std::int64_t end = in_.count * (chunk + 1) / bands_;
    const double scale = bands_ / (static_cast<double>(in_.places) + 1);
    const auto band = [&](std::int64_t j) { return static_cast<int>(static_cast<double>(found[j] + 1) * scale); };
    detail::InlineVector<std::int64_t, 128> next(bands_ + 1);
    std::ranges::fill(next, 0);
    next[0] = begin;
    for (std::int64_t j = begin; j < end; ++j) ++next[band(j) + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    std::ranges::copy(next, bounds);
    for (std::int64_t j = begin; j < end; ++j) order[next[band(j)]++] = j;
  }

  Indexing in_;
  /// How many tasks share the planes, and how many share each plane.
  int groups_ = 1, bands_ = 1;
};

}  // namespace

Routine indexing_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result) {
  const Indexing in(operation, operands);
  const auto bytes_of = [](void* buffer) { return static_cast<std::byte*>(buffer); };
  if (operation.op == Op::gather) {
    return {[=](void* const* buffers, std::byte* scratch) {
              gather(in, in.find_places(buffers, scratch), bytes_of(buffers[0]), bytes_of(buffers[1]));
            },
            in.scratch_bytes()};
  }
  const auto landing_by = [&](auto row_bytes, auto land) {
    const Scatter scatter(in);
    return Routine{[=, size = result.bytes()](void* const* buffers, std::byte* scratch) {
                     copy_bytes(buffers[0], buffers[1], size);
                     scatter.run(buffers, scratch, row_bytes, land);
                   },
                   scatter.scratch_bytes()};
  };
  if (operation.combine() == Op::select) {
    return with_row_bytes(in.row_bytes, [&](auto bytes) {
      return landing_by(bytes, [bytes](void* to, const void* from) { std::memcpy(to, from, bytes); });
    });
  }
  // Histograms, counts and the gradients of single elements are too common to pay for a call on each.
  const auto adding = [&]<class T>(std::type_identity<T>) {
    return landing_by(std::integral_constant<std::size_t, sizeof(T)>(),
                      [](void* to, const void* from) { *static_cast<T*>(to) += *static_cast<const T*>(from); });
  };
  if (operation.combine() == Op::add && in.row == 1) {
    if (result.dtype == f32) return adding(std::type_identity<float>());
    if (result.dtype == i32) return adding(std::type_identity<std::uint32_t>());
  }
  return landing_by(in.row_bytes, [combine = RowCombiner(operation.combine(), result.dtype), row = in.row](
                                      void* to, const void* from) { combine(to, to, from, row); });
}

}  // namespace plait::cpu
