// Only a running MPI can say whether the user chose a binding, but a program may compute before it starts MPI, and
// that fixes the pool's size. So the share is worked out as this library loads, and its threads start later.

#include "mpi/binding.h"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>

#include "base/thread_pool.h"
#include "base/threads.h"
#include "plait/base/error.h"

namespace plait::mpi {
namespace {

using detail::CoreSet;

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// 0 if it is none.
int number_in(std::string_view text, int base = 10) {
  int number = 0;
  std::from_chars(text.begin(), text.end(), number, base);
  return number;
}

/// What the launcher says of the whole job. This follows the standard ABI of PMIx, since Open MPI loads that library
/// but its packages leave out the header.
std::string job_attribute(const char* key) {
  struct Process {
    char job[256] = {};
    std::uint32_t rank = UINT32_MAX - 1;  // All of them.
  } process;
  struct Value {
    std::uint16_t type;
    const char* text;
  }* value = nullptr;
  constexpr std::uint16_t text_type = 3;
  setting("PMIX_NAMESPACE").copy(process.job, sizeof(process.job) - 1);
  const auto get =
      reinterpret_cast<int (*)(Process*, const char*, void*, std::size_t, Value**)>(dlsym(RTLD_DEFAULT, "PMIx_Get"));
  return get != nullptr && get(&process, key, nullptr, 0, &value) == 0 && value->type == text_type ? value->text : "";
}

/// mpirun marks a binding that nobody asked for as optional. Other mappings than these name cores: by slot, as
/// `slot:PE=4` does, by a list, or by a file.
bool is_default_binding() {
  const std::string mapping = job_attribute("pmix.mapby");
  return job_attribute("pmix.bindto").find("IF-SUPPORTED") != std::string::npos &&
         (mapping.starts_with("BYCORE") || mapping.starts_with("BYHWTHREAD") || mapping.starts_with("BYNODE"));
}

int hardware_threads_of_this_core() {
  std::ifstream mask(detail::text("/sys/devices/system/cpu/cpu", sched_getcpu(), "/topology/thread_siblings"));
  int count = 0;
  for (char digit = 0; mask.get(digit);) count += std::popcount<unsigned>(number_in({&digit, 1}, 16));
  return std::max(count, 1);
}

/// Whether this rank is bound to one core, and would gain from a share.
bool plan_share() {
  const int ranks = number_in(setting("OMPI_COMM_WORLD_LOCAL_SIZE"));
  const CoreSet bound = CoreSet::of_this_thread();
  if (ranks < 1 || setting("PRTE_LAUNCHED").empty() || bound.count() > hardware_threads_of_this_core()) return false;
  CoreSet::all().bind();
  const int share = detail::usable_cores() / ranks;
  bound.bind();
  if (share <= 1) return false;
  detail::plan_pool_size(share);
  return true;
}

const bool would_gain = plan_share();

}  // namespace

void share_the_machine() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (!would_gain) return;
    if (!is_default_binding()) return detail::plan_pool_size(0);
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
      CoreSet::all().bind(number_in(thread.path().filename().native()));
    }
    detail::fill_pool();
  });
}

}  // namespace plait::mpi
