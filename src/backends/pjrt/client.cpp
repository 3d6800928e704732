#include "backends/pjrt/client.h"

#include <unistd.h>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <list>
#include <span>

#include "backends/pjrt/discovery.h"
#include "base/immortal.h"
#include "base/threads.h"
#include "plait/base/error.h"

namespace plait::pjrt {
namespace {

PJRT_NamedValue option(std::string_view name, PJRT_NamedValue_Type type) {
  return {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
          .name = name.data(),
          .name_size = name.size(),
          .type = type,
          .value_size = 1};
}

int xla_cpu_device_count(std::string_view digits) {
  constexpr int most = 64;
  int count = 0;
  if (std::from_chars(digits.begin(), digits.end(), count).ptr != digits.end() || count < 1 || count > most) {
    fail("xla_cpu: PLAIT_XLA_CPU_DEVICES must be a number from 1 to ", most, ", but is \"", digits, "\"");
  }
  return count;
}

/// The LLVM in xla-cpu-pjrt 0.0.1 miscompiles some loops whose interleaved accesses it vectorizes: padding an
/// i64[64, 8, 4] on its second axis writes past the result. Only the environment can pass LLVM an option.
void avoid_miscompiled_loops() {
  const std::string flag = "--xla_backend_extra_options=-enable-interleaved-mem-accesses=false";
  const char* given = std::getenv("XLA_FLAGS");
  const std::string others = given != nullptr ? given : "";
  if (others.find(flag) != std::string::npos) return;
  // Unlike setenv, a new list frees nothing that another thread may be reading.
  auto& [setting, list] = detail::immortal<std::list<std::pair<std::string, std::vector<char*>>>>().emplace_back();
  setting = detail::text("XLA_FLAGS=", flag, " ", others);
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("XLA_FLAGS=")) list.push_back(*entry);
  }
  list.insert(list.end(), {setting.data(), nullptr});
  std::atomic_ref(environ).store(list.data());
}

/// Does what the plugin needs before it is loaded, and returns CUDA's folder if it has one.
std::filesystem::path prepare_for(std::string_view platform, const std::filesystem::path& plugin) {
  if (platform == "xla_cpu") avoid_miscompiled_loops();
  return platform == "gpu" ? load_cuda_beside(plugin) : "";
}

std::vector<PJRT_NamedValue> options_for(std::string_view platform) {
  std::vector<PJRT_NamedValue> options;
  if (const char* count = std::getenv("PLAIT_XLA_CPU_DEVICES"); count != nullptr && platform == "xla_cpu") {
    options.emplace_back(option("cpu_device_count", PJRT_NamedValue_kInt64)).int64_value = xla_cpu_device_count(count);
  } else if (platform == "gpu") {
    // Memory is taken as it is needed, up to nearly all of it. By default XLA takes three quarters at once.
    options.emplace_back(option("preallocate", PJRT_NamedValue_kBool)).bool_value = false;
    options.emplace_back(option("memory_fraction", PJRT_NamedValue_kFloat)).float_value = 0.95F;
  }
  return options;
}

}  // namespace

Client::Client(const std::string& platform)
    : file(find_plugin(platform)), cuda_folder(prepare_for(platform, file)), plugin(platform, file) {
  const std::string doing = "opening the devices of " + file.string();
  const std::vector<PJRT_NamedValue> options = options_for(platform);
  try {
    const detail::ThreadStartScope scope;  // The plugin sizes and starts its pools here.
    handle = plugin
                 .call(doing, &PJRT_Api::PJRT_Client_Create,
                       {.create_options = options.data(), .num_options = options.size()})
                 .client;
  } catch (const Error& error) {
    if (platform != "gpu") throw;
    fail(error.what(), "\nCheck that nvidia-smi lists a GPU, with a driver for the plugin's version of CUDA");
  }
  const auto found = plugin.call(doing, &PJRT_Api::PJRT_Client_AddressableDevices, {.client = handle});
  for (PJRT_Device* device : std::span(found.addressable_devices, found.num_addressable_devices)) {
    auto* description =
        plugin.call(doing, &PJRT_Api::PJRT_Device_GetDescription, {.device = device}).device_description;
    const auto kind = plugin.call(doing, &PJRT_Api::PJRT_DeviceDescription_Kind, {.device_description = description});
    units.push_back({plugin.call(doing, &PJRT_Api::PJRT_DeviceDescription_Id, {.device_description = description}).id,
                     plugin.call(doing, &PJRT_Api::PJRT_Device_DefaultMemory, {.device = device}).memory,
                     {kind.device_kind, kind.device_kind_size}});
  }
  if (units.empty()) fail(platform, ": ", file.string(), " finds no device on this machine");
}

DeviceBuffer::~DeviceBuffer() {
  if (!is_borrowed()) plugin_.destroy(&PJRT_Api::PJRT_Buffer_Destroy, {.buffer = handle_});
}

bool DeviceBuffer::has_failed() const {
  const std::uint64_t refusals = plugin_.refusals();
  if (refusals_seen_.load(std::memory_order_relaxed) == refusals || plugin_.is_inherited()) return false;
  if (is_lost_) return true;
  const std::optional<bool> succeeded = plugin_.outcome_of(
      plugin_.call("checking a tensor", &PJRT_Api::PJRT_Buffer_ReadyEvent, {.buffer = handle_}).event);
  if (succeeded == true) refusals_seen_.store(refusals, std::memory_order_relaxed);
  return succeeded == false;
}

PJRT_Buffer* DeviceBuffer::handle() const {
  if (is_lost_) {
    fail(device(), ": a variable of ", type(), " lost its value, when a call that was updating it in place failed. ",
         "Assign it a new value, from a checkpoint for example");
  }
  return handle_;
}

void DeviceBuffer::check_if_lost() {
  is_lost_ = plugin_.call("checking a variable", &PJRT_Api::PJRT_Buffer_IsDeleted, {.buffer = handle_}).is_deleted;
}

}  // namespace plait::pjrt
