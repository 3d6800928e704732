// Highway includes this once for each target, which is why the guard toggles.
#if defined(PLAIT_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_VECTORS_INL_H
#undef PLAIT_VECTORS_INL_H
#else
#define PLAIT_VECTORS_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Zipping the two halves of a square, once for each bit of its side, transposes it.
template <class Tag, std::size_t Side>
HWY_INLINE void transpose_square(Tag tag, hn::Vec<Tag> (&square)[Side]) {
  HWY_UNROLL(4)
  for (std::size_t round = 1; round < Side; round *= 2) {
    hn::Vec<Tag> zipped[Side];
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < Side / 2; ++i) {
      zipped[2 * i] = hn::InterleaveWholeLower(tag, square[i], square[i + Side / 2]);
      zipped[2 * i + 1] = hn::InterleaveWholeUpper(tag, square[i], square[i + Side / 2]);
    }
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < Side; ++i) square[i] = zipped[i];
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
