// `index_update(x, {i, 0}, u)` takes a column out of x, writes to that, and puts all of it back. This makes such a
// write one scatter into x itself, at the row-major positions that the elements have there:
//
//   %column = slice %x
//   %changed = scatter %column %u %i
//   %y = dynamic_update %x %changed 0    =>    %y = scatter %x %u (%i * width)
//
// The same goes for a transposition and its inverse, and for the derivative of a read, which has zeros in place of x. A
// small read of a transposition becomes one of x too.

#include "base/lists.h"
#include "base/permutation.h"
#include "passes/aliases.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using detail::sorting_order;
using ir::Attr;
using ir::Instruction;
using ir::Op;
using ir::Operation;
using ir::Value;
using ir::Values;

bool is_little_of(const Type& some, const Type& all) {
  return all.size() >= 256 && some.size() > 0 && 16 * some.size() <= all.size();
}

/// The places in a part that are read or written: those that `read` takes from it, in the shape `seen`.
struct Access {
  Operation read;
  Shape seen;
  Values indices;
};

class Lifter {
 public:
  explicit Lifter(ir::Builder& builder) : builder_(builder) {}

  /// The result of an op that puts a part back, if only a little of that part has been written.
  std::optional<Value> lifted(const Operation& operation, const Values& operands) {
    const Op op = operation.op;
    if (op == Op::gather) return lifted_read(operation, operands);
    if (op != Op::dynamic_update && op != Op::pad && op != Op::transpose) return std::nullopt;
    const Value part = operands[op == Op::dynamic_update ? 1 : 0];
    const Instruction* const producer = builder_.producer(unshaped(part));
    if (producer == nullptr || (producer->op() != Op::scatter && producer->op() != Op::dynamic_update))
      return std::nullopt;
    const Instruction write = *producer;
    const Type type = builder_.type(part);
    const Type updates = builder_.type(write.operands[1]);
    if (!is_little_of(updates, type)) return std::nullopt;

    const Instruction* const taken = builder_.producer(unshaped(write.operands[0]));
    if (taken == nullptr) return std::nullopt;
    Op combine = write.op() == Op::scatter ? write.operation.combine() : Op::select;
    std::optional<Value> whole = source_of(*taken, operation, operands, type);
    const bool is_amid_zeros = op == Op::transpose || is_empty_sum(builder_.producer(operands[op == Op::pad ? 1 : 0]));
    if (!whole && is_empty_sum(taken) && is_amid_zeros) {
      if (write.op() == Op::dynamic_update) combine = Op::add;
      whole = builder_.add(empty_sum(builder_.type(builder_.add(operation, operands))));
    }
    if (!whole) return std::nullopt;

    const Shape shape = builder_.type(*whole).shape;
    const Value flat = builder_.add(ir::reshape({shape.product()}), {*whole});
    const std::int64_t axis = write.operation.integer(Attr::axis);
    const Access access{write.op() == Op::scatter ? ir::gather(axis) : ir::dynamic_slice(axis, updates.shape[axis]),
                        builder_.type(write.result()).shape, detail::rest(write.operands, 2)};
    const Value positions = positions_of(access, operation, operands, type.shape, shape);
    return builder_.add(ir::reshape(shape),
                        {builder_.add(ir::scatter(0, combine), {flat, write.operands[1], positions})});
  }

 private:
  std::optional<Value> lifted_read(const Operation& gather, const Values& operands) {
    const Instruction* const producer = builder_.producer(operands[0]);
    if (producer == nullptr || producer->op() != Op::transpose) return std::nullopt;
    const Value whole = producer->operands[0];
    const Operation inverse = ir::transpose(sorting_order(producer->operation.dims(Attr::axes)));
    const Type part = builder_.type(operands[0]);
    const Value plain = builder_.add(gather, operands);
    if (!is_little_of(builder_.type(plain), part)) return plain;
    const Value positions = positions_of({gather, part.shape, detail::rest(operands, 1)}, inverse, {}, part.shape,
                                         builder_.type(whole).shape);
    return builder_.add(ir::gather(0), {builder_.add(ir::reshape({part.size()}), {whole}), positions});
  }

  Value unshaped(Value value) const {
    const Instruction* producer = builder_.producer(value);
    return producer != nullptr && producer->op() == Op::reshape ? unshaped(producer->operands[0]) : value;
  }

  Value number(std::int64_t value) { return builder_.add(ir::constant(value, i64)); }

  /// The array that the part was `taken` from, if `put` returns it to the same place.
  std::optional<Value> source_of(const Instruction& taken, const Operation& put, const Values& operands,
                                 const Type& part) const {
    if (taken.operands.empty() || builder_.type(taken.result()) != part) return std::nullopt;
    const Value source = taken.operands[0];
    bool fits = false;
    if (put.op == Op::transpose) {
      fits = taken.op() == Op::transpose && taken.operation.dims(Attr::axes) == sorting_order(put.dims(Attr::axes));
    } else if (put.op == Op::dynamic_update && source == operands[0]) {
      const std::int64_t axis = put.integer(Attr::axis);
      const Instruction* start = builder_.producer(operands[2]);
      if (taken.op() == Op::slice && start != nullptr && start->op() == Op::constant) {
        const Dims starts =
            Dims::filled(part.rank(), 0).with(axis, ir::constant_value(start->operation).as<std::int64_t>());
        fits = taken.operation == ir::slice(starts, part.shape, Dims::filled(part.rank(), 1));
      } else {
        fits = taken.operation == ir::dynamic_slice(axis, part.shape[axis]) && taken.operands[1] == operands[2];
      }
    }
    return fits ? std::optional(source) : std::nullopt;
  }

  /// Where those places are once the part is `put` into the whole array, or -1.
  Value positions_of(const Access& access, const Operation& put, const Values& operands, const Shape& part,
                     const Shape& whole) {
    const auto at_places = [&](Value array) {
      return builder_.add(access.read, detail::join(Values{array}, access.indices));
    };
    Dims strides = row_major_strides(whole);
    Value position = number(0);
    const auto advance = [&](Value steps, std::int64_t stride) {
      position = builder_.add(Op::add, {position, builder_.add(Op::mul, {steps, number(stride)})});
    };
    if (put.op == Op::transpose) strides = strides.at(sorting_order(put.dims(Attr::axes)));
    if (put.op == Op::dynamic_update) {
      // The first of the positions that it writes is its start, clamped.
      const std::int64_t along = put.integer(Attr::axis);
      const Value starts = builder_.add(ir::iota(i64, {whole[along] - part[along] + 1}, 0));
      advance(builder_.add(ir::reshape({}), {builder_.add(ir::dynamic_slice(0, 1), {starts, operands[2]})}),
              strides[along]);
    }
    for (int i = 0; i < part.size(); ++i) {
      if (put.op == Op::pad) {
        advance(number(put.dims(Attr::low)[i]), strides[i]);
        strides[i] *= put.dims(Attr::interior)[i] + 1;
      }
      advance(at_places(builder_.add(ir::reshape(access.seen), {builder_.add(ir::iota(i64, part, i))})), strides[i]);
    }
    return builder_.add(Op::select,
                        {at_places(builder_.add(ir::constant(true, boolean, access.seen))), position, number(-1)});
  }

  ir::Builder& builder_;
};

}  // namespace

ir::ProgramPtr lift_writes(const ir::Program& program) {
  return rewrite(program, [](ir::Builder& builder, const Operation& operation, Values operands) {
    const std::optional<Value> lifted = Lifter(builder).lifted(operation, operands);
    return lifted ? Values{*lifted} : builder.add_all(operation, std::move(operands));
  });
}

}  // namespace plait::passes
