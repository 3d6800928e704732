#include "backends/pjrt/plugin.h"

#include <dlfcn.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <set>

#include "base/immortal.h"
#include "plait/base/background.h"
#include "plait/base/error.h"

namespace plait::pjrt {
namespace {

/// The last entry of the API's table that Plait uses.
constexpr std::size_t needed_table_size = offsetof(PJRT_Api, PJRT_Buffer_CopyToMemory) + sizeof(void*);

}  // namespace

Plugin::Plugin(std::string platform, const std::filesystem::path& file)
    : platform_(std::move(platform)), forks_at_load_(detail::fork_depth()) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
  if (library == nullptr) fail(platform_, ": its plugin does not load: ", dlerror());
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  api_ = get_api != nullptr ? get_api() : nullptr;
  if (api_ == nullptr) fail(platform_, ": ", file.string(), " is not a PJRT plugin, since it has no GetPjrtApi");
  if (api_->pjrt_api_version.major_version != PJRT_API_MAJOR || api_->struct_size < needed_table_size) {
    fail(platform_, ": ", file.string(), " has version ", version(), " of the PJRT API, but Plait was built for ",
         PJRT_API_MAJOR, ".", PJRT_API_MINOR, "; install a plugin of that version, or of a later minor one");
  }
  // Opening its devices may be tried again, but a plugin starts once.
  auto& [mutex, started] = detail::immortal<std::pair<std::mutex, std::set<const PJRT_Api*>>>();
  const std::scoped_lock lock(mutex);
  if (!started.contains(api_)) call("starting the plugin", &PJRT_Api::PJRT_Plugin_Initialize, {});
  started.insert(api_);
}

std::string Plugin::version() const {
  return detail::text(api_->pjrt_api_version.major_version, ".", api_->pjrt_api_version.minor_version);
}

void Plugin::wait(std::string_view doing, PJRT_Event* event) const {
  const auto free = [this](PJRT_Event* done) { destroy(&PJRT_Api::PJRT_Event_Destroy, {.event = done}); };
  const std::unique_ptr<PJRT_Event, decltype(free)> owned(event, free);
  call(doing, &PJRT_Api::PJRT_Event_Await, {.event = event});
}

std::optional<bool> Plugin::outcome_of(PJRT_Event* event) const {
  std::optional<bool> succeeded;
  if (call("checking a tensor", &PJRT_Api::PJRT_Event_IsReady, {.event = event}).is_ready) {
    Padded padded(PJRT_Event_Error_Args{.event = event});
    PJRT_Error* error = api_->PJRT_Event_Error(&padded.arguments);
    succeeded = error == nullptr;
    if (error != nullptr) destroy(error);
  }
  destroy(&PJRT_Api::PJRT_Event_Destroy, {.event = event});
  return succeeded;
}

void Plugin::when_ready(PJRT_Buffer* buffer, std::function<void()> then) const {
  struct Waiter {
    const Plugin& plugin;
    std::function<void()> then;
  };
  const auto wake = [](PJRT_Error* error, void* given) {
    const std::unique_ptr<Waiter> waiter(static_cast<Waiter*>(given));
    if (error != nullptr) waiter->plugin.destroy(error);  // Whoever reads the buffer gets it too.
    waiter->then();
  };
  auto* waiter = new Waiter{*this, std::move(then)};
  Padded ready(PJRT_Buffer_ReadyEvent_Args{.buffer = buffer});
  if (PJRT_Error* error = api_->PJRT_Buffer_ReadyEvent(&ready.arguments)) return wake(error, waiter);
  Padded request(PJRT_Event_OnReady_Args{.event = ready.arguments.event, .callback = wake, .user_arg = waiter});
  if (PJRT_Error* error = api_->PJRT_Event_OnReady(&request.arguments)) wake(error, waiter);
  destroy(&PJRT_Api::PJRT_Event_Destroy, {.event = ready.arguments.event});
}

bool Plugin::is_inherited() const { return detail::fork_depth() != forks_at_load_; }

void Plugin::refuse(std::string_view doing, PJRT_Error* error) const {
  Padded message(PJRT_Error_Message_Args{.error = error});
  api_->PJRT_Error_Message(&message.arguments);
  const std::string cause(message.arguments.message, message.arguments.message_size);
  const PJRT_Error_Code code = call("reading an error", &PJRT_Api::PJRT_Error_GetCode, {.error = error}).code;
  destroy(error);
  ++refusals_;
  const bool is_full = code == PJRT_Error_Code_RESOURCE_EXHAUSTED || cause.find("Out of memory") != std::string::npos;
  fail(platform_, ": ", doing, " failed: ", cause,
       is_full ? "\nThe device is out of memory. Drop tensors that are no longer needed, use smaller batches or remat, "
                 "or end other programs on the device"
               : "");
}

void Plugin::refuse_inherited() const {
  fail(platform_, ": its devices do not survive fork; use cpu in the child, or fork before the first use of ",
       platform_);
}

void Plugin::destroy(PJRT_Error* error) const {
  Padded padded(PJRT_Error_Destroy_Args{.error = error});
  api_->PJRT_Error_Destroy(&padded.arguments);
}

}  // namespace plait::pjrt
