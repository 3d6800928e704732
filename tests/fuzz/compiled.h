#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/transforms/jit.h"
#include "random_program.h"

namespace plait::fuzz {

/// A random program as a compiled function that updates its variables.
class Compiled {
 public:
  explicit Compiled(const RandomProgram& random) : random_(random), call_(jit(Body{random})) {}

  /// Makes variables and inputs from `seed`, and expects each of `calls` calls to do what eager code does.
  void expect_eager_results(std::uint64_t seed, int calls) const;
  /// The optimized program and its plan.
  std::string plan() const;

 private:
  struct Body {
    const RandomProgram& random;
    Tensors operator()(const std::vector<Variable>& variables, const Tensors& inputs) const;
  };

  const RandomProgram& random_;
  Function<Body> call_;
};

}  // namespace plait::fuzz
