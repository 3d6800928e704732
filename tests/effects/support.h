#pragma once

#include <gtest/gtest.h>
#include <plait/plait.h>

#include <string>
#include <vector>

#include "expectations.h"
#include "test_device.h"

#ifdef PLAIT_HAS_REMOTE
#include <plait/runtime/worker.h>
#endif

namespace plait {

/// Runs each test on the CPU, on a plugin and on a worker, which do effects in different ways.
class OnEachBackEnd : public testing::TestWithParam<std::string> {
 protected:
  static std::vector<Device> find_devices() {
    if (GetParam() == "plugin") return plugin_devices();
#ifdef PLAIT_HAS_REMOTE
    if (GetParam() == "worker") {
      static const remote::Worker worker({.listen = "127.0.0.1:0", .devices = cpu_devices(3)});
      return devices(worker.address());
    }
#endif
    return cpu_devices(3);
  }

  template <class T>
  Tensor on(T value) const {
    return tensor(value).to(all[0]);
  }
  template <class T>
  Tensor on(std::initializer_list<T> values) const {
    return tensor(values).to(all[0]);
  }

  /// The back end's own devices, and some of them beside the CPU, which makes a group that runs in stages.
  std::vector<Replicas> groups() const { return {Replicas(all), Replicas({all[0], device("cpu:5"), device("cpu:6")})}; }

  const std::vector<Device> all = find_devices();
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that it declares.
#define ON_EACH_BACK_END(Suite)                                                   \
  using Suite = OnEachBackEnd;                                                    \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "plugin", "worker"), \
                           [](const auto& test) { return test.param; })
// NOLINTEND(bugprone-macro-parentheses)

inline std::string output_of(detail::FunctionRef<void()> action) {
  testing::internal::CaptureStdout();
  try {
    action();
  } catch (const Error& error) {
    return testing::internal::GetCapturedStdout() + "error: " + error.what();
  }
  return testing::internal::GetCapturedStdout();
}

}  // namespace plait
