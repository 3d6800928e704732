#pragma once

#include <optional>

#include "plait/tensor/settings_watch.h"
#include "plait/tensor/tree.h"

namespace plait::nn {

/// The dtype in which a layer multiplies. `mixed_precision` sets every field of this type, in your own layers too.
struct Precision {
  /// With none, an input is promoted with the weights.
  std::optional<DType> dtype;
  PLAIT_FIELDS(dtype);
  /// For the library's own use.
  detail::SettingsWatch<Precision> settings_watch{};
  PLAIT_SKIP(settings_watch);

  /// `x` in that dtype. Pass both operands of a product through this.
  [[nodiscard]] Tensor operator()(const Tensor& x) const;
};

}  // namespace plait::nn

namespace plait::detail {

/// Gives each `Precision` of a tree one dtype.
struct PrecisionSetter : TreeVisitor {
  DType dtype;
  bool found = false;

  void fields_of(nn::Precision& precision) {
    precision.dtype = dtype;
    found = true;
  }
  void fields_of(const auto& /*node*/) {}
  void leaf(const auto& /*leaf*/) {}
  void check() const;
};

}  // namespace plait::detail

namespace plait::nn {

/// A copy of `model` whose products and convolutions take and give `dtype`, usually `bf16` or `f16`. It shares the
/// variables of `model`, which keep their dtype, as do their gradients. `f16` also needs `UpdateOptions::loss_scaling`.
template <class Model>
[[nodiscard]] Model mixed_precision(const Model& model, DType dtype) {
  Model copy = detail::copy_tree<detail::OfType<Precision>>(model, detail::PointerSharing::keep);
  detail::PrecisionSetter setter{{}, dtype};
  detail::walk<true>(copy, setter);
  setter.check();
  return copy;
}

}  // namespace plait::nn
