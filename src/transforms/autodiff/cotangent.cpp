#include "transforms/autodiff/cotangent.h"

#include <algorithm>
#include <map>

#include "plait/ops/dtypes.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "transforms/autodiff/tape.h"

namespace plait::detail {
namespace {

using ir::Attr;
using ir::Op;

/// Up to so many parts are each made a whole array.
constexpr std::size_t few = 4;

/// A read, as the `gather` that does the same.
struct Gather {
  std::int64_t axis = 0;
  Tensors indices;
};

/// The axes from the first to the last that a slice cuts.
std::pair<int, int> cut_axes(const Step& slice) {
  const Shape& whole = slice.operands[0].shape();
  const Shape& part = slice.results[0].shape();
  int first = 0;
  int end = whole.size();
  while (part[first] == whole[first]) ++first;
  while (part[end - 1] == whole[end - 1]) --end;
  return {first, end};
}

Gather as_gather(const Step& read) {
  const ir::Operation& operation = read.operation;
  if (operation.op == Op::gather) return {operation.integer(Attr::axis), rest(read.operands, 1)};
  const Shape& part = read.results[0].shape();
  const auto [first, end] = cut_axes(read);
  Gather gather{first};
  for (int axis = first; axis < end; ++axis) {
    const Tensor steps = emit(ir::iota(i64, part.slice(first, end), axis - first));
    if (operation.op == Op::slice) {
      gather.indices.push_back(steps * operation.dims(Attr::strides)[axis] + operation.dims(Attr::starts)[axis]);
    } else {
      const std::int64_t last = read.operands[0].shape(axis) - part[axis];
      const Tensor& start = read.operands[1];
      gather.indices.push_back(steps + astype(clip(astype(start, start.dtype() == u64 ? u64 : i64), 0, last), i64));
    }
  }
  return gather;
}

}  // namespace

bool Cotangent::reads_part(const Step& step) {
  const Op op = step.operation.op;
  if (op != Op::slice && op != Op::dynamic_slice && op != Op::gather) return false;
  const std::int64_t size = step.results[0].size();
  return size > 0 && size * std::int64_t{few} < step.operands[0].size();
}

void Cotangent::add_part(const Step& read, const Tensor& t, const ir::LabelPtr& label) {
  parts_.push_back({&read, t, label});
  waiting_ += t.size();
  if (waiting_ >= read.operands[0].size()) sum();
}

Tensor Cotangent::sum() {
  if (parts_.size() > few) {
    const auto label_scope = scope_of_derivative(parts_.front().label, Sweep::backward);
    const Tensor whole = joined();
    add(whole.defined() ? whole : scattered());
  } else {
    for (const auto& [read, t, label] : parts_) {
      const auto label_scope = scope_of_derivative(label, Sweep::backward);
      add(transposed(*read, 0, t));
    }
  }
  parts_.clear();
  waiting_ = 0;
  return total_;
}

/// The parts side by side, if they are slices that tile one axis, as those of `unstack` and `split` do.
Tensor Cotangent::joined() const {
  const Step& first = *parts_.front().read;
  if (first.operation.op != Op::slice) return {};
  const int axis = cut_axes(first).first;
  const Shape& whole = first.operands[0].shape();
  std::map<std::int64_t, Tensor> by_start;
  for (const auto& [read, t, label] : parts_) {
    const bool fits = read->operation.op == Op::slice && t.shape().with(axis, whole[axis]) == whole &&
                      t.dtype() == parts_.front().t.dtype() && read->operation.dims(Attr::strides)[axis] == 1;
    if (!fits || !by_start.emplace(read->operation.dims(Attr::starts)[axis], t).second) return {};
  }
  Tensors pieces;
  std::int64_t end = 0;
  for (const auto& [start, t] : by_start) {
    if (start != std::exchange(end, start + t.shape(axis))) return {};
    pieces.push_back(t);
  }
  return end == whole[axis] ? emit(ir::concatenate(axis), pieces) : Tensor();
}

/// One scatter for all of the parts that index the same axes.
Tensor Cotangent::scattered() const {
  const Type& type = parts_.front().read->operands[0].type();
  // By the first axis and the one past the last: the list of the updates, then one for each index.
  std::map<std::pair<std::int64_t, std::int64_t>, std::vector<Tensors>> groups;
  for (const auto& [read, t, label] : parts_) {
    const auto [axis, indices] = as_gather(*read);
    const std::int64_t end = axis + std::ssize(indices);
    const Shape inner = type.shape.slice(end, type.rank());
    const Shape selected = t.shape().slice(axis, t.rank() - inner.size());
    std::vector<Tensors>& lists = groups.try_emplace({axis, end}, 1 + indices.size()).first->second;
    lists[0].push_back(reshape(widened(t), type.shape.slice(0, axis) + Shape{selected.product()} + inner));
    for (std::size_t i = 0; i < indices.size(); ++i)
      lists[1 + i].push_back(flatten(broadcast_to(astype(indices[i], i64), selected)));
  }
  Tensor whole = zeros_of({accumulator_of(type.dtype), type.shape});
  for (const auto& [axes, lists] : groups) {
    Tensors operands{whole, concat(lists[0], axes.first)};
    for (const Tensors& list : rest(lists, 1)) operands.push_back(concat(list, 0));
    whole = emit(ir::scatter(axes.first, Op::add), operands);
  }
  return whole;
}

}  // namespace plait::detail
