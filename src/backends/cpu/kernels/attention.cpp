// Finds each head's matrices in the buffers of a fused attention op, and shares the heads out.

#include "backends/cpu/kernels/attention.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "backends/cpu/kernels/matmul.h"
#include "base/permutation.h"
#include "ir/composites.h"
#include "plait/base/error.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Composite;
using ir::Op;
using Role = Rows AttentionHead::*;

/// What each operand and result of a composite is.
struct Signature {
  std::vector<Role> operands = {&AttentionHead::queries, &AttentionHead::keys, &AttentionHead::values,
                                &AttentionHead::scale};
  std::vector<Role> results = {&AttentionHead::output, &AttentionHead::statistics};

  explicit Signature(const ir::Operation& call) {
    const bool is_backward = composite_of(call) == Composite::attention_grad;
    if (call.regions[0]->parameters().size() > (is_backward ? 7 : 4)) operands.push_back(&AttentionHead::mask);
    if (!is_backward) {
      if (call.regions[0]->results().size() == 1) results.pop_back();
      return;
    }
    constexpr std::array<Role, 5> gradients = {&AttentionHead::queries_grad, &AttentionHead::keys_grad,
                                               &AttentionHead::values_grad, nullptr, &AttentionHead::mask_grad};
    results.clear();
    for (const std::size_t i : call.dims(Attr::wanted)) results.push_back(i < operands.size() ? gradients[i] : nullptr);
    operands.insert(operands.end(), {&AttentionHead::output, &AttentionHead::statistics, &AttentionHead::output_grad});
  }
};

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.size() - 2); }
std::int64_t rows_of(const Shape& shape) { return shape[shape.size() - 2]; }

/// The leading axes of all operands together, or nothing if they do not broadcast.
std::optional<Shape> common_batch(const std::vector<Type>& types) {
  Shape all;
  for (const Type& type : types) {
    const Shape own = batch_of(type.shape);
    if (own.size() > all.size()) all = Shape::filled(own.size() - all.size(), 1) + all;
    for (int i = 0; i < own.size(); ++i) {
      std::int64_t& size = all[all.size() - own.size() + i];
      if (own[i] != size && own[i] != 1 && size != 1) return std::nullopt;
      size = std::max(size, own[i]);
    }
  }
  return all;
}

AttentionShape shape_of(const ir::Operation& call) {
  const std::vector<Type> x = call.regions[0]->parameter_types();
  return {rows_of(x[0].shape),
          rows_of(x[1].shape),
          x[0].shape.back(),
          x[2].shape.back(),
          call.integer(Attr::causal) != 0,
          x.size() > 4 && x[4].dtype == boolean};
}

/// Where the matrices of one role are.
struct Matrix {
  Role role;
  std::size_t buffer;
  Type type;
  View view;
};

class Attention {
 public:
  explicit Attention(const ir::Program& body) {
    const ir::Instruction& call = *std::ranges::find(body.instructions(), Op::call, &ir::Instruction::op);
    const Signature signature(call.operation);
    shape_ = shape_of(call.operation);
    batch_ = common_batch(body.types(call.operands)).value_or(Shape());
    results_ = signature.results.size();
    // Each result is a transposition, and each operand follows from its parameter through views.
    for (std::size_t i = 0; i < results_; ++i) {
      const ir::Instruction& last = *body.producer(body.results()[i]);
      const Type& type = body.type(call.results[i]);
      add(signature.results[i], type,
          result_view(type.shape, body.type(last.operands[0]).shape, last.operation.dims(Attr::axes)).value_or(View()));
    }
    for (std::size_t i = 0; i < call.operands.size(); ++i)
      add(signature.operands[i], body.type(call.operands[i]), view_in(body, call.operands[i]));
  }

  Routine forward() const {
    // Tasks take equal shares of the scores that are seen, in runs of whole vectors of queries.
    const std::int64_t lanes = tile_width().lanes, runs = (shape_.queries + lanes - 1) / lanes;
    std::vector<double> work = {0};
    while (std::ssize(work) <= runs)
      work.push_back(work.back() + cycles(lanes, shape_.keys_before(std::ssize(work) * lanes) + 8));
    const std::int64_t heads = batch_.product();
    const int tasks =
        std::min(detail::pool_size(), detail::task_count(heads * runs, work.back() / static_cast<double>(runs)));
    std::vector<std::int64_t> bounds;
    for (int task = 0; task <= tasks; ++task) {
      const double within = static_cast<double>(heads * task % tasks) / tasks * work.back();
      bounds.push_back(heads * task / tasks * runs + (std::ranges::lower_bound(work, within) - work.begin()));
    }
    const std::int64_t floats = attention_scratch_floats(shape_, false);
    return {[=, *this](void* const* buffers, std::byte* scratch) {
              detail::run_tasks(tasks, [&](int task) {
                for (std::int64_t head = bounds[task] / runs; head * runs < bounds[task + 1]; ++head) {
                  attend(shape_, head_at(buffers, head, Dims::range(0, batch_.size())),
                         std::max<std::int64_t>(bounds[task] - head * runs, 0) * lanes,
                         std::min((bounds[task + 1] - head * runs) * lanes, shape_.queries),
                         reinterpret_cast<float*>(scratch) + task * floats);
                }
              });
            },
            tasks * floats * sizeof(float), note(tasks)};
  }

  /// Heads that add to the same gradient are one group, and run in turn. Where there are too few groups, each is cut
  /// into `parts` by queries and by keys, and in each of as many rounds its tasks take parts that share neither.
  Routine backward() const {
    Dims shared;
    for (int axis = 0; axis < batch_.size(); ++axis) {
      const auto is_summed = [&](const Matrix& matrix) { return matrix.view.strides[axis] == 0; };
      if (std::ranges::any_of(std::span(matrices_).first(results_), is_summed)) shared.push_back(axis);
    }
    const Dims order = Dims::range(0, batch_.size()).without(shared) + shared;
    const std::int64_t members = batch_.at(shared).product(), groups = batch_.product() / members;
    const std::int64_t most_parts =
        std::max<std::int64_t>(std::min(shape_.queries / query_tile, shape_.keys / key_block), 1);
    const double each = 2.5 * cycles(members * shape_.queries, shape_.keys) / static_cast<double>(most_parts);
    const std::int64_t threads = std::min(detail::pool_size(), detail::task_count(groups * most_parts, each));
    const auto time = [&](std::int64_t parts) {
      const auto rounded_up = [](std::int64_t count, std::int64_t by) {
        const std::int64_t whole = (count + by - 1) / by;
        return static_cast<double>(whole);
      };
      return rounded_up(groups * parts, threads) * static_cast<double>(parts) *
             rounded_up(shape_.queries, query_tile * parts) * (rounded_up(shape_.keys, key_block * parts) + 0.3);
    };
    std::int64_t parts = 1;
    for (std::int64_t more = 2; more <= std::min(most_parts, threads); ++more)
      parts = time(more) < time(parts) ? more : parts;
    const std::int64_t items = groups * parts;
    const auto tasks = static_cast<int>(std::min(threads, items));
    const std::int64_t floats = attention_scratch_floats(shape_, true);
    return {[=, *this](void* const* buffers, std::byte* scratch) {
              for (std::size_t i = 0; i < results_; ++i) {
                detail::parallel_for(matrices_[i].type.size(), 0.15, [&](std::int64_t begin, std::int64_t end) {
                  std::fill_n(static_cast<float*>(buffers[i]) + begin, end - begin, 0.0F);
                });
              }
              for (std::int64_t round = 0; round < parts; ++round) {
                detail::run_tasks(tasks, [&](int task) {
                  for (std::int64_t item = items * task / tasks; item < items * (task + 1) / tasks; ++item) {
                    for (std::int64_t member = 0; member < members; ++member) {
                      attend_backward(shape_, head_at(buffers, item / parts * members + member, order), parts,
                                      item % parts, (item + round) % parts,
                                      reinterpret_cast<float*>(scratch) + task * floats);
                    }
                  }
                });
              }
            },
            tasks * floats * sizeof(float), note(tasks)};
  }

 private:
  static View view_in(const ir::Program& body, ir::Value value) {
    const ir::Instruction* step = body.producer(value);
    if (step == nullptr) return {0, row_major_strides(body.type(value).shape)};
    const View from = view_in(body, step->operands[0]);
    return view_of(step->operation, body.type(step->operands[0]).shape, from)
        .value_or(from);  // A conversion moves nothing.
  }

  void add(Role role, const Type& type, const View& view) {
    const Shape whole = batch_ + type.shape.slice(type.rank() - 2, type.rank());
    matrices_.push_back({role, matrices_.size(), type, view_of(ir::broadcast(whole), type.shape, view).value_or(view)});
  }

  /// Head number `index`, counting along the leading axes in `order`.
  AttentionHead head_at(void* const* buffers, std::int64_t index, const Dims& order) const {
    Dims position = batch_;
    for (int i = order.size() - 1; i >= 0; index /= batch_[order[i--]]) position[order[i]] = index % batch_[order[i]];
    AttentionHead head;
    for (const auto& [role, buffer, type, view] : matrices_) {
      std::int64_t offset = view.offset;
      for (int axis = 0; axis < position.size(); ++axis) offset += position[axis] * view.strides[axis];
      head.*role = {static_cast<std::byte*>(buffers[buffer]) + offset * (type.dtype == boolean ? 1 : 4),
                    view.strides[position.size()]};
    }
    return head;
  }

  double cycles(std::int64_t queries, std::int64_t keys) const {
    return static_cast<double>(queries * keys) * static_cast<double>(shape_.depth + shape_.value_depth + 16) / 24;
  }

  std::string note(int tasks) const {
    return detail::text(batch_, " of ", shape_.queries, " by ", shape_.keys, shape_.causal ? ", causal" : "", ", in ",
                        tasks, tasks == 1 ? " task" : " tasks");
  }

  AttentionShape shape_{};
  Shape batch_;
  std::size_t results_ = 0;
  std::vector<Matrix> matrices_;
};

}  // namespace

// The program may have come from a file or a client, so every type is checked.
bool has_attention_kernel(const ir::Operation& call) {
  const Composite composite = composite_of(call);
  if ((composite != Composite::attention && composite != Composite::attention_grad) || call.regions[0]->effects().any())
    return false;
  const Signature signature(call);
  const std::vector<Type> operands = call.regions[0]->parameter_types(), results = call.regions[0]->result_types();
  const auto is_matrices = [](const Type& type) { return type.rank() >= 2 && type.size() > 0; };
  if (operands.size() != signature.operands.size() || results.size() != signature.results.size() ||
      !std::ranges::all_of(operands, is_matrices) || !std::ranges::all_of(results, is_matrices)) {
    return false;
  }
  const AttentionShape shape = shape_of(call);
  const std::optional<Shape> batch = common_batch(operands);
  // Vectors run along the queries. With fewer, the body's matrix-vector products are quicker, and the scores are few.
  if (!batch || 2 * shape.queries < tile_width().lanes || operands[3].size() != 1) return false;

  const auto fits = [&](Role role, const Type& type) {
    const auto is = [&](auto... roles) { return ((role == roles) || ...); };
    using Head = AttentionHead;
    const bool is_mask = is(&Head::mask, &Head::mask_grad);
    const Shape matrix = is(&Head::queries, &Head::queries_grad) ? Shape{shape.queries, shape.depth}
                         : is(&Head::keys, &Head::keys_grad)     ? Shape{shape.keys, shape.depth}
                         : is(&Head::values, &Head::values_grad) ? Shape{shape.keys, shape.value_depth}
                         : is(&Head::output, &Head::output_grad) ? Shape{shape.queries, shape.value_depth}
                         : is(&Head::statistics)                 ? Shape{shape.queries, 2}
                         : is_mask ? Shape{rows_of(type.shape) == 1 ? 1 : shape.queries, shape.keys}
                                   : Shape{1, 1};
    return role != nullptr && type.shape.slice(type.rank() - 2, type.rank()) == matrix &&
           common_batch({type, {f32, *batch + matrix}}) == batch &&
           (accumulator_of(type.dtype) == f32 || (is(&Head::mask) && type.dtype == boolean));
  };
  return std::ranges::equal(signature.operands, operands, fits) &&
         std::ranges::equal(signature.results, results, fits) &&
         (composite == Composite::attention
              ? std::ranges::all_of(results, [&](const Type& type) { return batch_of(type.shape) == batch; })
              : std::ranges::is_sorted(call.dims(Attr::wanted), std::less_equal()));
}

std::optional<View> result_view(const Shape& shape, const Shape& merged, const Dims& order) {
  return view_of(ir::reshape(shape), merged, view_of(ir::transpose(detail::sorting_order(order)), merged.at(order)));
}

Routine attention_routine(const ir::Operation& fused) {
  const Attention attention(*fused.regions[0]);
  return fused.op == Op::attention ? attention.forward() : attention.backward();
}

}  // namespace plait::cpu
