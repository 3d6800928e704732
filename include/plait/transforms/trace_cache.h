#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plait/base/function_ref.h"
#include "plait/runtime/precision.h"
#include "plait/transforms/arguments.h"

// The part of a compiled function that does not depend on its C++ types.
namespace plait {
class Replicas;
}

namespace plait::detail {

struct Specialization;
class TraceSession;

/// Replaces the leaves of a copy of the arguments with what the body is to see: tracers, and stand-ins for state.
struct StandIns : PathTracker {
  TraceSession& session;

  void leaf(Tensor& tensor);
  void leaf(Variable& variable);
  void leaf(random::Generator& generator);
  void leaf(TargetVariables& targets) {
    for (auto& target : targets.variables) leaf(target.second);
  }
  template <class T>
  void leaf(const T& plain) {
    if constexpr (std::is_enum_v<T> && !std::same_as<T, DType>) {
      describe(text(static_cast<long long>(plain)));
    } else if constexpr (PlainKey<T> || std::same_as<T, Dims> || std::same_as<T, Type> || std::same_as<T, Scalar>) {
      describe(text(plain));
    }
  }

  /// From here on, the handles that this thread reads are the body's captures.
  void begin_body();
  /// Records the current leaf, to explain later misses.
  void describe(std::string value);
};

/// What a traced body returned.
struct BodyResult {
  std::vector<Tensor> tensors;
  /// The returned C++ value with placeholders for tensors, which each call copies and fills.
  std::shared_ptr<const void> blank;
};
using Body = FunctionRef<BodyResult(StandIns&)>;

/// A tensor that is defined and means nothing.
Tensor placeholder();

/// The outputs of one call: those of the first replica, then those of the second, and so on.
struct Outputs {
  InlineVector<Ref<Array>, 4> arrays;
  std::shared_ptr<const void> blank;
};

/// The arguments of each replica that a group has in this process.
struct GroupArguments {
  const Replicas& group;
  std::span<const Arguments> replicas;
  /// Which tensors were given for each replica separately.
  std::vector<bool> varying;
};

/// The traces of one function. All threads share it.
class TraceCache {
 public:
  /// The most traces that a function keeps. The least recently used goes first.
  static constexpr std::size_t capacity = 256;

  /// `name` goes into programs, and `origin` into messages as well.
  TraceCache(std::string name, const std::string& origin, ProductPrecision precision = ProductPrecision::full);
  TraceCache(const TraceCache&) = delete;
  TraceCache& operator=(const TraceCache&) = delete;
  ~TraceCache();

  /// The trace for these arguments, made with `body` if need be. `replicas` is 0 for the group of the caller.
  std::shared_ptr<const Specialization> find(const Arguments& arguments, Body body, int replicas = 0);

  /// Runs the function, or adds it to the trace in progress.
  void call(const Arguments& arguments, Body body, Outputs& outputs);
  void call(const GroupArguments& arguments, Body body, Outputs& outputs);

  std::int64_t trace_count() const;
  std::string last_miss() const;

 private:
  class Table;
  std::unique_ptr<Table> table_;
};

std::string program_text(const Specialization& specialization);
std::string stablehlo_text(const Specialization& specialization, const Arguments& arguments);
std::string optimized_text(const Specialization& specialization, const Arguments& arguments);

}  // namespace plait::detail
