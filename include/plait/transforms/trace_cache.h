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

/// How `jit` treats a function.
struct JitOptions {
  /// For messages and printed programs.
  std::string name = "jit";
  /// Leave to round the operands of `f32` products, those of its callees and gradients included. Within another
  /// compiled function or a transform, the outermost function's precision counts.
  ProductPrecision precision = ProductPrecision::full;
  /// Whether some calls trace the body again, and throw if a C++ value that it captures has changed. Turn it off where
  /// no call may take as long as tracing does.
  bool recheck_captures = true;
};

}  // namespace plait

namespace plait::detail {

struct Specialization;
class TraceSession;

/// A leaf of a tree as text, to explain misses and differences.
struct LeafText {
  enum class Kind : std::uint8_t { other, integer, floating };

  std::string path, value;
  Kind kind = Kind::other;

  friend bool operator==(const LeafText&, const LeafText&) = default;
};

/// Lists the plain values of a tree.
struct PlainLeaves : PathTracker {
  std::vector<LeafText> leaves;

  template <class T>
  void leaf(const T& plain) {
    using enum LeafText::Kind;
    if constexpr (std::is_enum_v<T> && !std::same_as<T, DType>) {
      leaves.push_back({path, text(static_cast<long long>(plain))});
    } else if constexpr (PlainKey<T> || std::same_as<T, Dims> || std::same_as<T, Type> || std::same_as<T, Scalar>) {
      leaves.push_back({path, text(plain), std::floating_point<T> ? floating : std::integral<T> ? integer : other});
    } else if constexpr (std::same_as<T, std::vector<bool>>) {
      for (const bool bit : plain) leaves.push_back({path, text(bit)});
    }
  }
};

template <class Tree>
std::vector<LeafText> plain_leaves(const Tree& tree) {
  PlainLeaves found;
  walk(tree, found);
  return std::move(found.leaves);
}

/// The values, joined. Native code holds them out of sight, so its operation carries this for rechecks to compare.
std::string values_text(const std::vector<LeafText>& leaves);

/// Replaces the leaves of a copy of the arguments with what the body is to see: tracers, and stand-ins for state. It
/// lists those too.
struct StandIns : PlainLeaves {
  TraceSession& session;

  using PlainLeaves::leaf;
  void leaf(Tensor& tensor);
  void leaf(Variable& variable);
  void leaf(random::Generator& generator);
  void leaf(TargetVariables& targets) {
    for (auto& target : targets.variables) leaf(target.second);
  }

  /// From here on, the handles that this thread reads are the body's captures.
  void begin_body();
};

/// What a traced body returned.
struct BodyResult {
  std::vector<Tensor> tensors;
  /// The returned C++ value with placeholders for tensors, which each call copies and fills.
  std::shared_ptr<const void> skeleton;
  std::vector<LeafText> plain;
};
using Body = FunctionRef<BodyResult(StandIns&)>;

/// A tensor that is defined and means nothing.
Tensor placeholder();

/// The outputs of one call: those of the first replica, then those of the second, and so on.
struct Outputs {
  InlineVector<Ref<Array>, 4> arrays;
  std::shared_ptr<const void> skeleton;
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

  /// `origin` is for messages.
  TraceCache(JitOptions options, const std::string& origin);
  TraceCache(const TraceCache&) = delete;
  TraceCache& operator=(const TraceCache&) = delete;
  ~TraceCache();

  /// The trace for these arguments, made with `body` if need be. `replicas` is 0 for the group of the caller.
  std::shared_ptr<const Specialization> find(const Arguments& arguments, Body body, int replicas = 0);
  /// The same for a program that leaves the process, where no later recheck could help.
  std::shared_ptr<const Specialization> find_rechecked(const Arguments& arguments, Body body);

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
