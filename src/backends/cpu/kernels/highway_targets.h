#pragma once

// Include this before Highway. One target for each width of vector is enough, and scalable vectors cannot be kept in
// arrays.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
