#pragma once

#include <vector>

#include "transforms/autodiff/rules.h"

namespace plait::detail {

/// The sum of what a value's uses send back. For a read of a small part, that would be a whole array, nearly all zeros,
/// and n reads would take n times n. So such parts wait here, until many can be put in their places at once.
class Cotangent {
 public:
  /// Whether `step` reads only a small part of its first operand, which alone has a derivative.
  static bool reads_part(const Step& step);

  void add(const Tensor& term) { accumulate_cotangent(total_, term); }
  /// Adds the transpose of such a read, which must outlive this, applied to `t`. `label` names that work.
  void add_part(const Step& read, const Tensor& t, const ir::LabelPtr& label);
  /// The sum, which has no value if it is zero.
  Tensor sum();

 private:
  struct Part {
    const Step* read;
    Tensor t;
    ir::LabelPtr label;
  };

  Tensor joined() const;
  Tensor scattered() const;

  Tensor total_;
  std::vector<Part> parts_;
  /// The elements in `parts_`.
  std::int64_t waiting_ = 0;
};

}  // namespace plait::detail
