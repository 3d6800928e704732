#include <algorithm>
#include <map>

#include "base/lists.h"
#include "ir/control.h"
#include "plait/ops/ops.h"
#include "plait/transforms/debug.h"
#include "tensor/trace.h"
#include "transforms/mismatch.h"
#include "transforms/primals.h"

namespace plait::detail {
namespace {

using ir::Op;

bool has_nan(const Tensor& x) { return is_floating(x.dtype()) && any(isnan(x)).item<bool>(); }

/// Which element of `result` is the first NaN and, for an elementwise op, from which numbers it came.
std::string describe_element(const ir::Operation& operation, const Tensors& operands, const Tensor& result) {
  const auto first = argmax(astype(flatten(isnan(result)), i32)).item<std::int64_t>();
  std::string description = text("at element ", first, " of its ", result.type(), " result");
  if (!ir::is_elementwise(operation.op)) return text(description, ", from (", describe(types_of(operands)), ")");
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor element = flatten(broadcast_to(operands[i], result.shape()))[first];
    description += text(i == 0 ? ", from " : " and ", element.item<double>());
  }
  return description;
}

struct CheckFailed {
  std::string report;
};

/// Runs each op by itself, stepping into regions. Its tracers are the values that hold a NaN, and the number of each
/// names the NaN's origin, so that one which is later masked out is not blamed.
class NanTrace final : public Trace {
 public:
  NanTrace() : Trace("find_nan") {}

  /// The earliest origin of a NaN in the outputs or the assigned variables.
  std::optional<std::string> finish(Tensors outputs) {
    for (const auto& [id, value] : assigned_) outputs.push_back(value);
    const Resume outside(parent());
    const std::optional<ir::Value> origin = earliest_origin(outputs, "a result");
    return origin ? std::optional(origins_[*origin]) : std::nullopt;
  }

  Tensors apply(const ir::Operation& operation, std::span<const Tensor> operands) override {
    const Tensors list(operands.begin(), operands.end());
    if (operation.op == Op::call && !operation.native) return inside(operation.name(), *operation.regions[0], list);
    if (operation.op == Op::cond) return inside("cond", *operation.regions[list[0].item<int>()], rest(list, 1));
    if (operation.op == Op::while_loop) return run_while_loop(operation, list);
    if (operation.op == Op::scan && operation.integer(ir::Attr::count) > 0) return run_scan(operation, list);
    if (operation.op == Op::check) return run_check(operation, list);
    return run_whole(operation, list);
  }

  std::optional<Tensor> read(const Variable& variable) override {
    const auto found = assigned_.find(variable.id());
    return found != assigned_.end() ? found->second : Trace::read(variable);
  }

  std::optional<Tensor> write(const Variable& variable, const Tensor& value) override {
    assigned_[variable.id()] = value;
    return std::nullopt;
  }

 private:
  Tensors inside(std::string place, const ir::Program& region, const Tensors& arguments) {
    places_.push_back(std::move(place));
    Tensors results = evaluate(region, arguments);
    places_.pop_back();
    return results;
  }

  Tensors run_while_loop(const ir::Operation& operation, Tensors state) {
    const ir::Loop loop = ir::Loop::of(operation);
    for (std::int64_t step = 0; evaluate(*operation.regions[0], state)[0].item<bool>(); ++step) {
      state = join(part(state, 0, loop.constants), inside(text("while_loop step ", step), loop.body, state));
    }
    return rest(state, loop.constants);
  }

  Tensors run_scan(const ir::Operation& operation, const Tensors& operands) {
    const ir::Loop loop = ir::Loop::of(operation);
    const std::int64_t count = operation.integer(ir::Attr::count);
    Tensors carries = part(operands, loop.constants, loop.carries);
    std::vector<Tensors> outputs(loop.body.results().size() - loop.carries, Tensors(count));
    for (std::int64_t step = 0; step < count; ++step) {
      const std::int64_t row = operation.integer(ir::Attr::reverse) != 0 ? count - 1 - step : step;
      const Tensors rows = each(rest(operands, loop.first_sequence()), [&](const Tensor& x) { return x[row]; });
      const Tensors results =
          inside(text("scan row ", row), loop.body, join(part(operands, 0, loop.constants), carries, rows));
      carries = part(results, 0, loop.carries);
      for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i][row] = results[loop.carries + i];
    }
    return join(carries, each(outputs, [](const Tensors& rows) { return stack(rows); }));
  }

  /// A check that fails ends the function, most likely because of the NaN that is being looked for.
  Tensors run_check(const ir::Operation& check, const Tensors& operands) try {
    return run_whole(check, operands);
  } catch (const Error& error) {
    if (origins_.empty()) throw;
    throw CheckFailed{text(origins_.back(), ". Then a check failed: ", error.what())};
  }

  Tensors run_whole(const ir::Operation& operation, const Tensors& operands) {
    const Resume outside(parent());
    const Tensors values = primals_of(*this, operands);
    Tensors results = emit_all(operation, values);
    for (Tensor& result : results) {
      if (!has_nan(result)) continue;
      const std::string name = operation.native
                                   ? text(operation.op == Op::call ? "the kernel of " : "", operation.name())
                                   : text(operation.op);
      std::optional<ir::Value> origin = earliest_origin(sources(operation, operands), "an operand of " + name);
      if (!origin)
        origin = add_origin(text(name, " made a NaN", location(), " ", describe_element(operation, values, result)));
      result = make_tracer(result.type(), *origin, result);
    }
    return results;
  }

  /// The operands whose NaNs may have reached the result.
  Tensors sources(const ir::Operation& operation, const Tensors& operands) const {
    if (operation.op != Op::select) return operands;
    const Tensors x = primals_of(*this, operands);
    return marked(operands, {false, has_nan(where(x[0], x[1], 0)), has_nan(where(x[0], 0, x[2]))});
  }

  std::optional<ir::Value> earliest_origin(const Tensors& values, std::string_view role) {
    ir::Values origins;
    for (const Tensor& x : values) {
      if (const Tracer* tracer = own(x)) {
        origins.push_back(tracer->value);
      } else if (has_nan(x)) {
        origins.push_back(add_origin(text("no op made the NaN: it was in an argument, a capture or a variable, the ",
                                          x.type(), " that is ", role, location())));
      }
    }
    return origins.empty() ? std::nullopt : std::optional(std::ranges::min(origins));
  }

  ir::Value add_origin(std::string description) {
    origins_.push_back(std::move(description));
    return static_cast<ir::Value>(origins_.size() - 1);
  }

  std::string location() const {
    std::string path;
    for (const std::string& place : places_) path += text(path.empty() ? " in " : " > ", place);
    return path;
  }

  std::vector<std::string> places_;
  std::vector<std::string> origins_;
  std::map<std::uint64_t, Tensor> assigned_;
};

}  // namespace

std::optional<std::string> flat_find_nan(FlatFunction function) {
  if (is_staging()) fail("find_nan: it needs values, so call it outside ", Trace::current()->function());
  NanTrace trace;
  try {
    return trace.finish(function({}));
  } catch (const CheckFailed& failure) {
    return failure.report;
  }
}

}  // namespace plait::detail
