#include <algorithm>
#include <atomic>

#include "base/hash.h"
#include "base/immortal.h"
#include "base/lru_cache.h"
#include "ir/control.h"
#include "ir/label.h"
#include "plait/base/stack.h"
#include "plait/runtime/profiler.h"
#include "runtime/effects.h"
#include "runtime/stages.h"

namespace plait {
namespace runtime {
namespace {

struct Key {
  ir::ProgramPtr program;
  CompileOptions options;
  /// The hash of the program's labels, or 0 if any will do.
  std::uint64_t labels = 0;

  std::uint64_t hash() const { return detail::Hasher().add(program->hash()).add(options.devices.size()).value(); }
  friend bool operator==(const Key& a, const Key& b) {
    return a.labels == b.labels && *a.program == *b.program && a.options == b.options;
  }
};

struct Compiled {
  std::shared_ptr<const Executable> executable;
  std::uint64_t labels = 0;

  explicit operator bool() const { return executable != nullptr; }
};

// A trace keeps its own executables, so this only bounds those that nobody holds.
struct Executables : detail::LruCache<Key, Compiled> {
  Executables() : LruCache(512) {}
};

std::atomic<std::int64_t> compilations = 0;

bool is_host(Device device) { return &device.backend() == &host_backend(); }

/// Only the CPU's kernels appear in profiles, so other back ends have no use for labels.
std::uint64_t labels_of(const Key& key) {
  return std::ranges::any_of(key.options.devices, is_host) ? ir::hash_of_labels(*key.program) : 0;
}

Compiled find_or_compile(const Key& key) {
  return detail::immortal<Executables>().find_or_make(key, [&]() -> Compiled {
    const auto& [program, options, labels] = key;
    const detail::Span span(Activity::compilation,
                            [&] { return "a program for " + to_string(key.options.devices[0]); });
    if (program->effects().any() && (options.transport || !std::ranges::all_of(options.devices, is_host))) {
      return {compile_with_effects(*program, options), labels_of(key)};
    }
    for (const Device device : options.devices) {
      if (!is_host(device)) ir::require_bodies(*program, to_string(device));
    }
    if (needs_stages(options)) return {compile_in_stages(*program, options), labels_of(key)};
    auto executable = options.devices.front().backend().compile(program, options);
    compilations.fetch_add(1, std::memory_order_relaxed);
    return {std::move(executable), labels_of(key)};
  });
}

/// Shares the executable of an equal program that has other labels. Only a profile could tell, so only while one is
/// recorded does it run an executable of its own.
class Relabelled final : public Executable {
 public:
  Relabelled(std::shared_ptr<const Executable> shared, Key own) : shared_(std::move(shared)), key_(std::move(own)) {}

  void run(Buffers arguments, BufferResults results, Donor* donor) const override {
    (detail::is_profiling() ? own() : *shared_).run(arguments, results, donor);
  }
  std::string describe() const override { return shared_->describe(); }

 private:
  const Executable& own() const {
    const std::scoped_lock lock(mutex_);
    if (!own_) own_ = detail::on_large_stack([&] { return find_or_compile(key_); }).executable;
    return *own_;
  }

  std::shared_ptr<const Executable> shared_;
  Key key_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Executable> own_;
};

}  // namespace

std::shared_ptr<const Executable> compile(const ir::ProgramPtr& program, const CompileOptions& options) {
  Key key{program, options};
  Compiled found;
  detail::run_on_large_stack([&] {
    found = find_or_compile(key);
    key.labels = labels_of(key);
  });
  if (key.labels == found.labels) return std::move(found.executable);
  return std::make_shared<Relabelled>(std::move(found.executable), std::move(key));
}

}  // namespace runtime

std::int64_t compilation_count() { return runtime::compilations.load(std::memory_order_relaxed); }

}  // namespace plait
