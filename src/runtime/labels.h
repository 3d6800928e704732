#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "ir/label.h"
#include "plait/runtime/device.h"
#include "plait/runtime/profiler.h"

// How labels reach a profile.
namespace plait::runtime {

/// While one lives, the labels of this thread's work are relative to this one. It changes names, and nothing else.
class LabelScope {
 public:
  /// If it `is_final`, ops take the label as it is, whatever their own and whatever weights they use.
  explicit LabelScope(ir::Label label, bool is_final = false)
      : label_(std::move(label)), is_final_(is_final), outer_(std::exchange(innermost, this)) {}
  LabelScope(const LabelScope&) = delete;
  LabelScope& operator=(const LabelScope&) = delete;
  ~LabelScope() { innermost = outer_; }

  /// `label` as seen from outside the thread's innermost scope.
  static ir::Label of(const ir::Label& label) {
    return innermost != nullptr ? within(innermost->label_, label) : label;
  }
  static bool is_final() { return innermost != nullptr && innermost->is_final_; }

 private:
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local const LabelScope* innermost = nullptr;

  ir::Label label_;
  bool is_final_;
  const LabelScope* outer_;
};

/// Runs `work` in the scope of `label`, as an event named "label: what".
void run_recorded(Activity activity, const ir::Label& label, std::string_view what, detail::FunctionRef<void()> work);

/// Begins an event on a device at the time of its `launch`, named as this thread's innermost. The result ends it, on
/// any thread, and is called once.
std::function<void()> begin_on_device(Device device, std::int64_t launch);

}  // namespace plait::runtime
