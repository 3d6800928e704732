// Gather and scatter. Both see their array as [outer, places, row] and their indices as a list of places.

#include <array>
#include <cstring>
#include <optional>
#include <vector>

#include "backends/cpu/eager/eager_loops.h"
#include "backends/cpu/kernels/routine.h"
#include "backends/cpu/kernels/view.h"
#include "backends/cpu/memory/block.h"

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
  const std::int64_t* find_places(void* const* buffers, std::byte* scratch) const {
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
void with_row_bytes(std::size_t bytes, const auto& visit) {
  if (bytes == 4) return visit(std::integral_constant<std::size_t, 4>());
  if (bytes == 8) return visit(std::integral_constant<std::size_t, 8>());
  visit(bytes);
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

/// Each task owns some of the result's rows and reads all of the places, so updates land in order with no locks.
void scatter(const Indexing& in, const std::int64_t* found, std::byte* result, const std::byte* updates,
             const auto& land) {
  const std::int64_t rows = in.outer * in.places;
  const double cycles = static_cast<double>(in.outer * in.count) * (2 + 0.1 * static_cast<double>(in.row_bytes));
  const bool pays = in.outer > 1 || in.row_bytes >= cache_line;
  const int tasks =
      pays ? std::min(detail::task_count(rows, cycles / static_cast<double>(rows)), detail::pool_size()) : 1;
  detail::run_tasks(tasks, [&](int task) {
    const std::int64_t begin = rows * task / tasks;
    const std::int64_t end = rows * (task + 1) / tasks;
    for (std::int64_t plane = begin / in.places; plane * in.places < end; ++plane) {
      const std::int64_t first = std::max<std::int64_t>(begin - plane * in.places, 0), last = end - plane * in.places;
      const auto to = [&](std::int64_t j) { return result + (plane * in.places + found[j]) * in.row_bytes; };
      const auto from = [&](std::int64_t j) { return updates + (plane * in.count + j) * in.row_bytes; };
      std::array<std::int64_t, 512> own;
      for (std::int64_t j = 0; j < in.count;) {
        // Whose row comes next is a toss of a coin, so the task lists its own with no branch.
        std::int64_t count = 0;
        for (const std::int64_t stop = std::min(j + std::ssize(own), in.count); j < stop; ++j) {
          own[count] = j;
          count += static_cast<int>(found[j] >= first) & static_cast<int>(found[j] < last);
        }
        for (std::int64_t i = 0; i < count; ++i) {
          if (i + lookahead < count) {
            prefetch_row(to(own[i + lookahead]), in.row_bytes);
            prefetch_row(from(own[i + lookahead]), in.row_bytes);
          }
          land(to(own[i]), from(own[i]));
        }
      }
    }
  });
}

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
  const auto landing_by = [&](auto land) {
    return Routine{[=, size = result.bytes()](void* const* buffers, std::byte* scratch) {
                     copy_bytes(buffers[0], buffers[1], size);
                     scatter(in, in.find_places(buffers, scratch), bytes_of(buffers[0]), bytes_of(buffers[2]), land);
                   },
                   in.scratch_bytes()};
  };
  if (operation.combine() == Op::select) {
    return landing_by([bytes = in.row_bytes](void* to, const void* from) { std::memcpy(to, from, bytes); });
  }
  // Histograms and the gradients of single elements are too common to pay for a call on each.
  if (operation.combine() == Op::add && result.dtype == f32 && in.row == 1) {
    return landing_by([](void* to, const void* from) { *static_cast<float*>(to) += *static_cast<const float*>(from); });
  }
  return landing_by([combine = RowCombiner(operation.combine(), result.dtype), row = in.row](
                        void* to, const void* from) { combine(to, to, from, row); });
}

}  // namespace plait::cpu
