#include <gtest/gtest.h>
#include <plait/plait.h>

#include <cstddef>
#include <vector>

namespace plait {
namespace {

// Tasks share the planes, the places in them, or both. The last update to a place stays, whichever task sorted it.
TEST(Scatter, LandsUpdatesInOrderHoweverItIsSplit) {
  constexpr int count = 20'000, row = 16;
  for (const int planes : {1, 3}) {
    for (const int places : {1, 5, 1000}) {
      std::vector<int> indices(count), expected(static_cast<std::size_t>(planes) * places * row);
      for (int j = 0; j < count; ++j) {
        // Some are out of range, at both ends.
        const int place = indices[j] = j * 7919 % (places + 2) - 1;
        for (int i = 0; i < planes * row && place >= 0 && place < places; ++i)
          expected[(i / row * places + place) * row + i % row] = (i / row * count + j) * row + i % row;
      }
      const Tensor updates = reshape(arange(planes * count * row), {planes, count, row});
      const Tensor found =
          scatter(zeros({planes, places, row}, i32), {tensor(indices)}, updates, 1, Combine::replace, OutOfRange::drop);
      EXPECT_TRUE(all(flatten(found) == tensor(expected)).item<bool>()) << planes << " planes of " << places;
    }
  }
}

}  // namespace
}  // namespace plait
