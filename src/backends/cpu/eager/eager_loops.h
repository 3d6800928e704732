#pragma once

#include <span>

#include "backends/cpu/codegen/kernel.h"
#include "ir/shape_rules.h"

// Eager elementwise ops and reductions. Their kernels take sizes at run time, so each is compiled once for all shapes.
namespace plait::cpu {

/// An elementwise primitive or a `map`. `buffers` holds the result, then the operands.
void run_elementwise(const ir::Operation& operation, ir::OperandTypes operands, const Type& result,
                     void* const* buffers);

void run_reduce(const ir::Operation& reduce, const Type& operand, void* result, const void* data);
void run_iota(const Type& result, std::int64_t axis, void* data);

/// `result[i] = combine(a[i], b[i])` for the first `count` elements. `result` may be `a`.
class RowCombiner {
 public:
  RowCombiner(ir::Op combine, DType dtype);
  void operator()(void* result, const void* a, const void* b, std::int64_t count) const;

 private:
  const Kernel* kernel_;
};

}  // namespace plait::cpu
