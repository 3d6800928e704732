#include "transforms/autodiff/programs.h"

#include "passes/effects.h"
#include "tensor/staging.h"
#include "transforms/autodiff/tape.h"

namespace plait::detail {
namespace {

/// Runs `program` again, under a tape whose inputs are the arguments marked `in`. Its effects have happened already.
Recorded replay(const ir::Program& program, Sweep sweep, Tensors arguments, const Mask& in) {
  Tape tape(sweep == Sweep::forward ? "jvp" : "grad", sweep);
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (in[i]) arguments[i] = tape.input(arguments[i]);
  }
  return tape.finish(evaluate(*passes::without_effects(program), arguments));
}

}  // namespace

ir::ProgramPtr jvp_program(const ir::Program& program, const Mask& in, const Mask& out) {
  return program.derived(text("jvp ", digits(join(in, out))), [&] {
    const std::vector<Type> parameters = program.parameter_types();
    return stage_program("jvp", join(parameters, marked(parameters, in)), [&](const Tensors& x) {
      const auto [results, record] = replay(program, Sweep::forward, part(x, 0, in.size()), in);
      const Tensors tangents = marked(record->forward(rest(x, in.size())), out);
      return join(results, filled(tangents, marked(record->output_types(), out)));
    });
  });
}

ir::ProgramPtr vjp_program(const ir::Program& program, const Mask& in, const Mask& out,
                           const std::vector<Type>& cotangents, bool widens) {
  const Mask is_f32 = each(cotangents, [](const Type& type) { return type.dtype == f32; });
  return program.derived(text("vjp ", digits(join(in, out, is_f32, Mask{widens}))), [&] {
    return stage_program("grad", join(program.parameter_types(), cotangents), [&](const Tensors& x) {
      const auto record = replay(program, Sweep::backward, part(x, 0, in.size()), in).record;
      const Tensors found = filled(record->wide_backward(at_marks(rest(x, in.size()), out)), record->input_types());
      return widens ? each(found, widened) : found;
    });
  });
}

}  // namespace plait::detail
