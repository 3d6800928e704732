#include "backends/pjrt/discovery.h"

#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "plait/base/error.h"
#include "runtime/platforms.h"

namespace plait::pjrt {
namespace {

namespace fs = std::filesystem;

struct Package {
  std::string_view platform;
  /// Within a folder of Python packages.
  const char* file;
  std::string_view install;
};

constexpr Package packages[] = {
    {"gpu", "jax_plugins/xla_cuda*/xla_cuda_plugin.so", "pip install 'jax-cuda13-plugin[with-cuda]'"},
    {"tpu", "libtpu/libtpu.so", "pip install libtpu"},
    {"xla_cpu", "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so", "pip install xla-cpu-pjrt"},
};

/// The entries of an environment variable that lists paths.
std::vector<std::string> paths_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  std::vector<std::string> entries;
  for (std::string entry; std::getline(list, entry, ':');) {
    if (!entry.empty()) entries.push_back(entry);
  }
  return entries;
}

/// What matches `pattern` within `folder`, latest version first.
std::vector<fs::path> matches(const fs::path& folder, std::string_view pattern) {
  std::string escaped;
  for (const char letter : folder.string()) escaped += letter == '/' ? "/" : detail::text('\\', letter);
  glob_t found{};
  glob(detail::text(escaped, "/", pattern).c_str(), 0, nullptr, &found);  // NOLINT(concurrency-mt-unsafe): no tilde.
  std::vector<fs::path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::ranges::reverse(paths);
  return paths;
}

/// The folders in which pip and conda install packages, those of the active environment first.
std::vector<fs::path> package_folders() {
  std::vector<fs::path> prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    for (const std::string& prefix : paths_in(variable)) prefixes.emplace_back(prefix);
  }
  // The environment that supplies the C++ runtime, for programs that run without activating it.
  if (Dl_info runtime{}; dladdr(dlsym(RTLD_DEFAULT, "__cxa_begin_catch"), &runtime) != 0) {
    std::error_code unreadable;
    prefixes.push_back(fs::canonical(runtime.dli_fname, unreadable).parent_path().parent_path());
  }
  for (const std::string& home : paths_in("HOME")) prefixes.push_back(fs::path(home) / ".local");
  for (const std::string& programs : paths_in("PATH")) prefixes.push_back(fs::path(programs).parent_path());

  std::vector<fs::path> folders;
  for (const fs::path& prefix : prefixes) {
    if (!prefix.is_absolute()) continue;  // Code is never loaded from wherever the program happens to run.
    for (const fs::path& folder : matches(prefix, "lib/python3*/*-packages")) {
      std::error_code unreadable;
      const fs::path real = fs::canonical(folder, unreadable);
      if (!unreadable && std::ranges::find(folders, real) == folders.end()) folders.push_back(real);
    }
  }
  return folders;
}

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

}  // namespace

fs::path find_plugin(std::string_view platform) {
  const Package& package = *std::ranges::find(packages, platform, &Package::platform);
  const std::string label = detail::text(platform, "=");
  std::vector<fs::path> folders;
  for (const std::string& entry : paths_in("PLAIT_PJRT_PLUGINS")) {
    if (entry.starts_with(label)) return fs::absolute(entry.substr(label.size()));
    if (fs::path(entry).filename() == fs::path(package.file).filename()) return fs::absolute(entry);
    if (std::error_code unreadable; fs::is_directory(entry, unreadable)) folders.push_back(fs::absolute(entry));
  }
  for (const fs::path& folder : package_folders()) folders.push_back(folder);

  std::string searched;
  for (const fs::path& folder : folders) {
    if (const auto found = matches(folder, package.file); !found.empty()) return found.front();
    searched += (searched.empty() ? " in " : ", ") + folder.string();
  }
  fail(platform, ": found no ", package.file, searched, ". Run `", package.install, "`, or set PLAIT_PJRT_PLUGINS to ",
       label, "/path/to/the/plugin.so");
}

fs::path load_cuda_beside(const fs::path& plugin) {
  const fs::path nvidia = plugin.parent_path().parent_path().parent_path() / "nvidia";
  const bool is_cuda_12 = plugin.parent_path().filename() == "xla_cuda12";
  // Each comes after those that it needs. One that is absent or does not load is left to the plugin, which looks in
  // the system's folders and names what it misses.
  for (const std::string_view name : {"cudart", "nvJitLink", "nvrtc-builtins", "nvrtc", "cublasLt", "cublas", "nccl",
                                      "cupti", "cusparse", "cusolver", "cufft", "nvshmem_host", "cudnn"}) {
    std::vector<fs::path> files = matches(nvidia, detail::text("cu13/lib/lib", name, ".so.*"));
    if (files.empty() || is_cuda_12) files = matches(nvidia, detail::text("*/lib/lib", name, ".so.*"));
    if (!files.empty()) dlopen(files.front().c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  const fs::path toolkit = nvidia / (is_cuda_12 ? "cuda_nvcc" : "cu13");
  return matches(toolkit, "bin/ptxas").empty() ? fs::path() : toolkit;
}

}  // namespace plait::pjrt

bool plait::runtime::machine_has_tpu() {
  using pjrt::first_word;
  // Google's other devices, such as its network cards, have the same vendor.
  constexpr std::string_view tpus[] = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"};
  return std::ranges::any_of(pjrt::matches("/sys/bus/pci/devices", "*"), [&](const std::filesystem::path& device) {
    return first_word(device / "vendor") == "0x1ae0" && std::ranges::count(tpus, first_word(device / "device")) > 0;
  });
}
