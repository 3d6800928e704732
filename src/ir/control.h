#pragma once

#include <cstddef>
#include <initializer_list>

#include "ir/program.h"

// What transforms need to know about the primitives that have regions.
namespace plait::ir {

/// What a `call` says about its derivative. The rules follow its body as further regions, `Attr::rule` says which it
/// has, and `Attr::count` holds `inputs`.
struct CallRules {
  /// (operands..., results..., a tangent for each input) to a tangent for each result.
  ProgramPtr forward;
  /// (operands..., results..., a cotangent for each result) to a cotangent for each input.
  ProgramPtr backward;
  /// How many of the first operands the rules cover. The body gives the derivative for the others.
  std::size_t inputs = 0;
  /// Whether reverse mode must compute the body again rather than share work with the forward pass.
  bool remat = false;
  /// Whether only a native kernel can compute the op. Its body then gives nothing but the types of the results.
  bool kernel_only = false;

  static CallRules of(const Operation& call);
  bool is_custom() const { return forward || backward; }
  /// A plain `call` with these rules added.
  Operation attached_to(Operation call) const;
};

/// Whether this is a `call` that means no more than its body.
bool is_plain_call(const Operation& operation);

/// Throws, naming the op, if `program` runs a callback or a call that has only a native kernel, which `destination`
/// cannot take.
void require_bodies(const Program& program, std::string_view destination);

/// The parts of a `while_loop` or a `scan`.
struct Loop {
  const Program& body;
  std::size_t constants;
  std::size_t carries;

  static Loop of(const Operation& loop);
  std::size_t first_sequence() const { return constants + carries; }
};

/// Whether the regions that `operation` runs hold one of `ops`, at any depth.
bool runs_any(const Operation& operation, std::initializer_list<Op> ops);

}  // namespace plait::ir
