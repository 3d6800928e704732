#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

namespace plait {

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool freed_memory_is_reused = false;
#else
inline constexpr bool freed_memory_is_reused = true;
#endif

[[noreturn]] inline void exit_with_failures() {
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
  std::exit(result.Failed() ? 1 : 0);
}

/// Runs `check` in a process that has not used Plait yet, whose pool has four threads, and that must exit cleanly.
inline void in_new_process(const std::function<void()>& check) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((setenv("PLAIT_THREADS", "4", 1), check(), exit_with_failures()), testing::ExitedWithCode(0), "");
}

/// A line of a status file in /proc, after its name.
inline std::string status(const std::string& name, const std::filesystem::path& task = "/proc/self") {
  std::ifstream file(task / "status");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name + ":\t")) return line.substr(name.size() + 2);
  }
  return "";
}

/// The folders in /proc of this process's threads that have this name.
inline std::vector<std::filesystem::path> threads_named(const std::string& name) {
  std::vector<std::filesystem::path> found;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (status("Name", task) == name) found.push_back(task);
  }
  return found;
}

}  // namespace plait
