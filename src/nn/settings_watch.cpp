#include "plait/tensor/settings_watch.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>

#include "plait/nn/nn.h"
#include "plait/transforms/arguments.h"

namespace plait::detail {
namespace {

/// Adds the fields of `owner` that hold no state to a key.
template <class Owner>
void add_settings(const Owner& owner, Arguments& settings) {
  const auto add = [&]<class Field>(const Field& field) {
    if constexpr (!tree_holds<Field, AnyState> && !std::same_as<Field, TargetVariables>) walk(field, settings);
  };
  std::apply([&](const auto&... fields) { (add(fields), ...); }, FieldAccess::fields(owner));
}

template <class Watch>
constexpr std::size_t offset_of(TypeList<Watch> /*skipped*/) {
  return Watch::offset;
}

}  // namespace

template <class Owner>
void SettingsWatch<Owner>::note_read() const {
  // A `constexpr` local cannot change, and may end with no call of its destructor. A static may be made at compile time
  // too, but lies within a program or a library.
  if (Dl_info image; set_at_ == 0 && dladdr(this, &image) == 0) return;
  const auto* const owner = reinterpret_cast<const Owner*>(reinterpret_cast<const std::byte*>(this) -
                                                           offset_of(FieldAccess::skipped<Owner>()));
  Arguments then;
  add_settings(*owner, then);
  note_settings_read(watched_, [owner, key = std::vector(then.key.begin(), then.key.end())] {
    Arguments now;
    add_settings(*owner, now);
    // Keys are a few words long, so a call of `memcmp` would cost more than the rest.
    return std::ranges::equal(key, now.key, [](std::uint64_t a, std::uint64_t b) { return a == b; });
  });
}

template class SettingsWatch<nn::Precision>;
template class SettingsWatch<nn::Conv1d>;
template class SettingsWatch<nn::Conv2d>;
template class SettingsWatch<nn::Conv3d>;
template class SettingsWatch<nn::ConvTranspose1d>;
template class SettingsWatch<nn::ConvTranspose2d>;
template class SettingsWatch<nn::ConvTranspose3d>;
template class SettingsWatch<nn::Dropout>;
template class SettingsWatch<nn::BatchNorm>;
template class SettingsWatch<nn::LayerNorm>;
template class SettingsWatch<nn::GroupNorm>;
template class SettingsWatch<nn::RmsNorm>;
template class SettingsWatch<nn::MultiHeadAttention>;
template class SettingsWatch<nn::Schedule>;
template class SettingsWatch<nn::Optimizer>;
template class SettingsWatch<nn::WeightAverage>;

}  // namespace plait::detail
