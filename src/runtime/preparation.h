#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/sharded.h"
#include "runtime/backend.h"

// Keeps what is computed from weights, for as long as those weights are alive and unchanged.
//
// A `Preparation` is the part of one program that depends on its weights alone. For each version of those weights it
// holds the prepared values, and it shares each with any other that does the same computation on the same contents. So
// if a network packs 29 of its 30 filters alike at two batch sizes, the second size packs and keeps one more filter.
namespace plait::runtime {

class Preparation;

/// How one prepared value is computed: a program with one result, and which weights its parameters are.
struct Recipe {
  ir::ProgramPtr program;
  std::vector<std::size_t> weights;
};

struct PreparedValue {
  ir::ProgramPtr program;
  /// The numbers of the contents that it was computed from.
  std::vector<std::uint64_t> sources;
  Device device;
  Ref<Buffer> buffer;
};
using PreparedValuePtr = std::shared_ptr<const PreparedValue>;

/// What a buffer holds until it is freed or overwritten. A buffer gets one when it is first used as weights.
class Contents {
 public:
  Contents();
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents();

  std::uint64_t number() const { return number_; }
  void tell_at_end(const std::weak_ptr<Preparation>& preparation);

  /// The live value that equals `wanted`, whose first source this is. If there is none, returns `wanted`, and lists it
  /// if it has been computed.
  PreparedValuePtr intern(const PreparedValuePtr& wanted);

 private:
  std::uint64_t number_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Preparation>> users_;
  std::vector<std::weak_ptr<const PreparedValue>> values_;
};

/// Any number of threads may use one at once, and a warm call writes only to its own shard.
class Preparation : public std::enable_shared_from_this<Preparation> {
 public:
  /// All that is prepared from one version of the weights.
  struct Version {
    std::vector<std::uint64_t> sources;
    std::vector<PreparedValuePtr> values;
  };
  using VersionPtr = std::shared_ptr<const Version>;

  /// There is a recipe for each result of `program`.
  Preparation(ir::ProgramPtr program, std::vector<Recipe> recipes, Device device);

  VersionPtr for_weights(Buffers weights);
  /// Drops what came from the contents with this number.
  void forget(std::uint64_t contents);

  /// If set, it hears of each `for_weights` on this thread.
  using Observer = FunctionRef<void(Preparation&, Buffers weights)>;
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local const Observer* observer = nullptr;

 private:
  /// The oldest first.
  struct Versions {
    std::vector<VersionPtr> list;
  };

  bool is_on_host() const { return &device_.backend() == &host_backend(); }
  VersionPtr find(const Versions& versions, Buffers weights) const;
  /// Also gives it to this thread's shard.
  VersionPtr find_kept(Buffers weights);
  VersionPtr prepare(Buffers weights);
  /// The results of the program, of which those that are not `wanted` may be null.
  std::vector<Ref<Buffer>> compute(Buffers weights, const std::vector<bool>& wanted);
  void keep(const VersionPtr& version);
  /// With `mutex_` held. The caller frees the version after releasing that.
  VersionPtr remove(std::vector<VersionPtr>::iterator kept);

  const ir::ProgramPtr program_;
  const std::vector<Recipe> recipes_;
  const Device device_;
  const std::shared_ptr<const Executable> whole_;
  /// Those of `kept_` that each thread has used, with counts of their own.
  detail::Sharded<Versions> used_;

  /// Held while preparing, so that callers with the same new weights do it once. It guards the next two.
  std::mutex preparing_;
  /// Computes only some results: those that were wanted when the others were last found shared.
  std::shared_ptr<const Executable> part_;
  std::vector<bool> part_results_;

  std::mutex mutex_;
  Versions kept_;
};

}  // namespace plait::runtime
