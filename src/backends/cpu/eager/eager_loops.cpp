#include "backends/cpu/eager/eager_loops.h"

#include <array>
#include <atomic>

#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/kernels/view.h"
#include "backends/cpu/memory/block.h"
#include "base/hash.h"
#include "ir/program.h"
#include "plait/base/error.h"
#include "plait/base/inline_vector.h"

namespace plait::cpu {
namespace {

using ir::Op;

constexpr std::size_t most_operands = 8;

// The run-time sizes of every kernel here: the range of columns, the number of rows, then the distance between rows
// in each buffer. A reduction has two more.
constexpr int rows_size = Nest::first_free_size;
constexpr int first_row_stride = rows_size + 1;
constexpr int fold_size = first_row_stride + 2;
constexpr int fold_stride = fold_size + 1;
using Sizes = std::array<std::int64_t, first_row_stride + 1 + most_operands>;

/// All that selects a kernel.
class Signature {
 public:
  Signature(Op op, DType result, const ir::ProgramPtr* body = nullptr)
      : bits_(static_cast<int>(op) << 4 | static_cast<int>(result)), body_(body) {}
  /// `moves` is false for an operand that is the same along a row.
  Signature& operand(DType dtype, bool moves) { return add(static_cast<int>(dtype), 4).add(moves ? 1 : 0, 1); }
  Signature& combining(Op combine) { return add(static_cast<int>(combine), 8); }

  /// There are few enough of these kernels to keep them all, in lists that are read with no lock.
  const Kernel& kernel(detail::FunctionRef<Nest()> make) const {
    struct Entry {
      std::uint64_t bits;
      ir::ProgramPtr body;
      std::shared_ptr<const Kernel> kernel;
      const Entry* next;
    };
    static std::array<std::atomic<const Entry*>, 1024> buckets;
    const ir::Program* body = body_ != nullptr ? body_->get() : nullptr;
    auto& bucket = buckets[(bits_ + (body != nullptr ? body->hash() : 0)) * detail::golden_step >> 54];
    const Entry* first = bucket.load(std::memory_order_acquire);
    for (const Entry* entry = first; entry != nullptr; entry = entry->next) {
      if (entry->bits == bits_ && (body == nullptr ? !entry->body : entry->body && *entry->body == *body))
        return *entry->kernel;
    }
    auto* added = new Entry{bits_, body != nullptr ? *body_ : nullptr, compile_kernel(make()), first};
    while (!bucket.compare_exchange_weak(added->next, added, std::memory_order_acq_rel)) {
    }
    return *added->kernel;
  }

 private:
  Signature& add(std::uint64_t field, int width) {
    bits_ |= field << std::exchange(used_, used_ + width);
    return *this;
  }

  std::uint64_t bits_;
  int used_ = 12;
  const ir::ProgramPtr* body_;
};

/// A nest over rows of columns.
struct Grid {
  Grid() {
    nest.order = {nest.add_loop(0, rows_size), nest.add_loop(0, 1)};
    nest.shared_loops = {1};
  }

  Affine address(int buffer, bool moves = true) {
    return nest.scaled(nest.variable(0), first_row_stride + buffer) + (moves ? nest.variable(1) : Affine());
  }

  Nest storing(NodeId value) {
    nest.stores.push_back({0, address(0), value});
    return std::move(nest);
  }

  Nest nest;
};

NodeId apply_body(Nest& nest, const ir::Program& body, const std::vector<NodeId>& operands) {
  std::vector<NodeId> nodes(body.value_count());
  for (std::size_t i = 0; i < operands.size(); ++i) nodes[body.parameters()[i]] = operands[i];
  for (const auto& [operation, inputs, results] : body.instructions()) {
    const DType dtype = body.type(results[0]).dtype;
    if (ir::is_elementwise(operation.op)) {
      nodes[results[0]] = nest.apply(operation.op, dtype, ir::look_up(nodes, inputs));
    } else if (operation.op == Op::constant) {
      nodes[results[0]] = nest.constant(ir::constant_value(operation), dtype);
    } else if (family(operation.op) == ir::Family::identity || family(operation.op) == ir::Family::view) {
      nodes[results[0]] = nodes[inputs[0]];
    } else {
      fail("map: the body must be elementwise, but uses ", operation.op);
    }
  }
  return nodes[body.results()[0]];
}

/// Bit i of `still` is set if operand i is the same along a row.
const Kernel& elementwise_kernel(const ir::Operation& operation, ir::OperandTypes operands, DType result,
                                 unsigned still) {
  const auto moves = [&](std::size_t i) { return (still >> i & 1) == 0; };
  Signature signature(operation.op, result, operation.op == Op::map ? operation.regions.data() : nullptr);
  for (std::size_t i = 0; i < operands.size(); ++i) signature.operand(operands[i]->dtype, moves(i));
  return signature.kernel([&] {
    Grid grid;
    std::vector<NodeId> loads;
    for (int i = 0; i < std::ssize(operands); ++i) {
      loads.push_back(grid.nest.load(i + 1, operands[i]->dtype, grid.address(i + 1, moves(i))));
    }
    return grid.storing(operation.op == Op::map ? apply_body(grid.nest, *operation.regions[0], loads)
                                                : grid.nest.apply(operation.op, result, loads));
  });
}

double cycles_of(const ir::Operation& operation) {
  if (operation.op == Op::map) return 1;
  return ir::is_expensive(operation.op) ? 1 : 0.25;
}

/// Runs a kernel over buffers whose views are contiguous or still along a row.
void run_tiles(const Kernel& kernel, const Planes& planes, std::span<const View> views, std::span<const DType> dtypes,
               void* const* buffers, double cycles, const Sizes& fixed = {}) {
  planes.for_each_tile(cycles, [&](const Planes::Tile& tile) {
    Sizes sizes = fixed;
    sizes[0] = tile.first_column;
    sizes[1] = tile.end_column;
    sizes[rows_size] = tile.rows;
    std::array<void*, 1 + most_operands> starts{};
    for (std::size_t i = 0; i < views.size(); ++i) {
      sizes[first_row_stride + i] = Planes::row_stride(views[i]);
      starts[i] = static_cast<std::byte*>(buffers[i]) + planes.start(views[i], tile) * size_of(dtypes[i]);
    }
    kernel.run(starts.data(), sizes.data());
  });
}

/// Folds `count` elements that lie `step` apart, for each element of `shape`.
struct Fold {
  Op combine;
  std::array<DType, 2> dtypes;
  std::array<void*, 2> buffers;

  void run(const Shape& shape, const View& to, const View& from, std::int64_t count, std::int64_t step) const {
    // A fold along memory is a kernel with one column, so its views get a last axis that stays.
    std::array views = {to, from};
    const Planes planes = step == 1 ? Planes::of_one_column(shape, views) : Planes(shape, views);
    Signature signature(Op::reduce, dtypes[0]);
    const Kernel& kernel = signature.operand(dtypes[1], step != 1).combining(combine).kernel([&] {
      Grid grid;
      Nest& nest = grid.nest;
      nest.vectorized = step != 1;
      const int loop = nest.add_loop(0, fold_size);
      const Affine along = step == 1 ? nest.variable(loop) : nest.scaled(nest.variable(loop), fold_stride);
      const NodeId element = nest.load(1, dtypes[1], grid.address(1, step != 1) + along);
      const NodeId total =
          nest.fold(combine, LoopSet{1} << loop, nest.apply(Op::convert, accumulator_of(dtypes[1]), {element}));
      return grid.storing(nest.apply(Op::convert, dtypes[0], {total}));
    });
    Sizes sizes{};
    sizes[fold_size] = count;
    sizes[fold_stride] = step;
    run_tiles(kernel, planes, views, dtypes, buffers.data(), 0.15 * static_cast<double>(count), sizes);
  }
};

/// Reduces the middle axis of [outer, count, inner].
void reduce_axis(const Fold& fold, std::int64_t outer, std::int64_t count, std::int64_t inner) {
  const std::int64_t each = rows_in_partial_reduction(count, inner);
  if (each == count) return fold.run({outer, inner}, {0, {inner, 1}}, {0, {count * inner, 1}}, count, inner);
  const DType wide = accumulator_of(fold.dtypes[1]);
  const std::int64_t whole = count / each;
  const std::int64_t parts = (count + each - 1) / each;
  const Block partial(outer * parts * inner * size_of(wide));
  const Fold first{fold.combine, {wide, fold.dtypes[1]}, {partial.data(), fold.buffers[1]}};
  first.run({outer, whole, inner}, {0, {parts * inner, inner, 1}}, {0, {count * inner, each * inner, 1}}, each, inner);
  if (parts > whole) {
    first.run({outer, inner}, {whole * inner, {parts * inner, 1}}, {whole * each * inner, {count * inner, 1}},
              count % each, inner);
  }
  reduce_axis({fold.combine, {fold.dtypes[0], wide}, {fold.buffers[0], partial.data()}}, outer, parts, inner);
}

}  // namespace

void run_elementwise(const ir::Operation& operation, ir::OperandTypes operands, const Type& result,
                     void* const* buffers) {
  if (operands.size() > most_operands) fail("map: it takes at most ", most_operands, " operands");
  const std::int64_t size = result.size();
  unsigned still = 0;
  bool is_flat = true;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const std::int64_t own = operands[i]->size();
    if (own != size) still |= 1U << i;
    is_flat &= own == size || own == 1;
  }
  if (is_flat && detail::task_count(size, cycles_of(operation)) == 1) {
    const Sizes sizes = {0, size, 1};
    return elementwise_kernel(operation, operands, result.dtype, still).run(buffers, sizes.data());
  }

  detail::InlineVector<View, 4> views;
  detail::InlineVector<DType> dtypes;
  views.push_back({0, row_major_strides(result.shape)});
  dtypes.push_back(result.dtype);
  for (const Type* operand : operands) {
    views.push_back(broadcast_view(operand->shape, result.shape));
    dtypes.push_back(operand->dtype);
  }
  const Planes planes(result.shape, views);
  still = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) still |= (views[i + 1].strides.back() == 0 ? 1U : 0U) << i;
  run_tiles(elementwise_kernel(operation, operands, result.dtype, still), planes, views, dtypes, buffers,
            cycles_of(operation));
}

void run_reduce(const ir::Operation& reduce, const Type& operand, void* result, const void* data) {
  auto [shape, axes] = merge_reduced_axes(operand.shape, reduce.dims(ir::Attr::axes));
  if (axes.empty()) return copy_bytes(result, data, operand.bytes());
  Fold fold{reduce.combine(), {operand.dtype, operand.dtype}, {result, const_cast<void*>(data)}};
  Block held;
  for (int i = axes.size() - 1; i >= 0; --i) {
    const std::int64_t outer = shape.slice(0, axes[i]).product();
    const std::int64_t count = std::exchange(shape[axes[i]], 1);
    const DType wide = accumulator_of(operand.dtype);
    Block partial(i == 0 ? 0 : shape.product() * size_of(wide));
    fold.dtypes[0] = i == 0 ? operand.dtype : wide;
    fold.buffers[0] = i == 0 ? result : partial.data();
    reduce_axis(fold, outer, count, shape.product() / outer);
    fold.dtypes[1] = wide;
    fold.buffers[1] = partial.data();
    held = std::move(partial);
  }
}

void run_iota(const Type& result, std::int64_t axis, void* data) {
  const Kernel& kernel = Signature(Op::iota, result.dtype).kernel([&] {
    Grid grid;
    return grid.storing(grid.nest.index(grid.nest.variable(1), result.dtype));
  });
  const std::int64_t count = result.shape[axis];
  const Block line(count == result.size() ? 0 : count * size_of(result.dtype));
  void* counted = count == result.size() ? data : line.data();
  const Sizes sizes = {0, count, 1};
  kernel.run(&counted, sizes.data());
  if (counted == data) return;
  const View along{0, Dims::filled(result.rank(), 0).with(axis, 1)};
  copy_view(result.shape, size_of(result.dtype), data, {0, row_major_strides(result.shape)}, counted, along);
}

RowCombiner::RowCombiner(Op combine, DType dtype) {
  const Type type{dtype, {}};
  kernel_ = &elementwise_kernel(combine, std::array{&type, &type}, dtype, 0);
}

void RowCombiner::operator()(void* result, const void* a, const void* b, std::int64_t count) const {
  const std::array buffers = {result, const_cast<void*>(a), const_cast<void*>(b)};
  const Sizes sizes = {0, count, 1};
  kernel_->run(buffers.data(), sizes.data());
}

}  // namespace plait::cpu
