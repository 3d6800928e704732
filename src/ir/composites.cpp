#include "ir/composites.h"

#include <algorithm>
#include <array>

namespace plait::ir {
namespace {

constexpr std::array<std::string_view, 4> names = {"", "softmax", "attention", "attention_grad"};

}  // namespace

Composite composite_of(const Operation& operation) {
  if (operation.op != Op::call) return Composite::none;
  // A file from a later version may name others. Their bodies still compute them.
  for (const auto& [attr, value] : operation.attributes) {
    const auto* name = attr == Attr::composite ? std::get_if<std::string>(&value) : nullptr;
    const auto* found = name != nullptr ? std::ranges::find(names, *name) : names.end();
    if (found != names.end()) return static_cast<Composite>(found - names.begin());
  }
  return Composite::none;
}

Operation as_composite(const Operation& call, Composite composite) {
  return call.with(Attr::composite, std::string(names[static_cast<int>(composite)]));
}

Operation as_same_composite(Operation call, const Operation& original) {
  for (const auto& [attr, value] : original.attributes) {
    if (attr == Attr::composite || attr == Attr::causal || attr == Attr::wanted) call = call.with(attr, value);
  }
  return call;
}

}  // namespace plait::ir
