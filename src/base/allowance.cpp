#include "base/allowance.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <locale>

namespace plait::detail {
namespace {

/// Whether the file starts with positive numbers. A group with no limit says "max" or -1.
bool read_positive(const std::string& path, auto&... numbers) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  return ((file >> numbers && numbers > 0) && ...);
}

void tighten(GroupLimits& limits, const std::string& group) {
  std::int64_t bytes = 0;
  if (read_positive(group + "/memory.max", bytes) || read_positive(group + "/memory.limit_in_bytes", bytes)) {
    limits.bytes = std::min(limits.bytes, bytes);
  }
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (read_positive(group + "/cpu.max", quota, period) ||
      (read_positive(group + "/cpu.cfs_quota_us", quota) && read_positive(group + "/cpu.cfs_period_us", period))) {
    limits.cores = std::min(limits.cores, (quota - 1) / period + 1);
  }
}

}  // namespace

GroupLimits read_group_limits(const std::string& root) {
  GroupLimits limits;
  // Each line is "number:controllers:path". Version 2 names no controllers.
  std::ifstream memberships(root + "/proc/self/cgroup");
  std::string number, controllers, path;
  while (std::getline(memberships, number, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    const std::string mount = root + "/sys/fs/cgroup/" += controllers;
    // A container may have only its own group mounted, and then it is the top.
    tighten(limits, mount);
    for (; path.size() > 1 && path.front() == '/'; path.resize(path.rfind('/'))) tighten(limits, mount + path);
  }
  return limits;
}

std::size_t usable_memory() {
  static const std::int64_t bytes =
      std::min<std::int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), read_group_limits().bytes);
  return bytes;
}

}  // namespace plait::detail
