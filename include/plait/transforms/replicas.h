#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/transforms/jit.h"

namespace plait {

namespace runtime {
class Transport;
}

/// One value for each replica that a group has in this process.
template <class T>
class PerReplica {
 public:
  PerReplica() = default;
  PerReplica(std::initializer_list<T> each) : values(each) {}
  explicit PerReplica(std::vector<T> each) : values(std::move(each)) {}

  /// The number of this process's replicas.
  int size() const { return static_cast<int>(values.size()); }
  const T& operator[](int replica) const& { return values[checked(replica)]; }
  /// The value of a temporary outlives it.
  T operator[](int replica) && { return std::move(values[checked(replica)]); }
  /// For a range-based `for`.
  auto begin() const { return values.begin(); }
  auto end() const { return values.end(); }

  /// In the order of the replicas.
  std::vector<T> values;
  PLAIT_FIELDS(values);

 private:
  int checked(int replica) const {
    if (replica < 0 || replica >= size()) fail("PerReplica: there is no replica ", replica, " among ", size());
    return replica;
  }
};

namespace detail {

template <class T>
const T& replica_part(const T& shared, int /*replica*/) {
  return shared;
}
template <class T>
const T& replica_part(const PerReplica<T>& each, int replica) {
  return each[replica];
}
template <class T>
using ReplicaPart = std::remove_cvref_t<decltype(replica_part(std::declval<const T&>(), 0))>;

}  // namespace detail

/// Devices that run one program together. A plain value: any thread may use or copy it.
class Replicas {
 public:
  /// The devices must be distinct. Between platforms or workers, collectives go through this process's memory.
  explicit Replicas(std::vector<Device> devices);
  /// A group of these devices and those of the other processes that `transport` links. `mpi::world` makes one.
  Replicas(std::vector<Device> devices, std::shared_ptr<runtime::Transport> transport);

  /// The number of replicas, in all processes together.
  int size() const { return local_size() * rank_count_; }
  /// The devices of this process, and their number.
  const std::vector<Device>& devices() const& { return devices_; }
  std::vector<Device> devices() const&& { return devices_; }
  int local_size() const { return static_cast<int>(devices_.size()); }
  /// Which of the group's processes this is, and how many there are. Replicas are numbered rank by rank.
  int rank() const { return rank_; }
  int rank_count() const { return rank_count_; }
  /// For transforms. Null if there is one process.
  const std::shared_ptr<runtime::Transport>& transport() const { return transport_; }

  /// Calls `function` on every replica, and returns a `PerReplica` of its results. A `PerReplica` argument gives
  /// each replica its own value, with equal shapes; any other goes to all of them.
  ///
  /// Variables have one value for the whole group, so what is assigned to one must not differ between replicas:
  /// reduce it with a collective such as `all_sum` first.
  template <class F, class... Given>
  auto run(const Function<F>& function, const Given&... given) const {
    using Parameters = detail::ParametersOf<F, detail::ReplicaPart<Given>...>;
    constexpr bool accepted = detail::accepts<Parameters, detail::ReplicaPart<Given>...>;
    static_assert(accepted, "these arguments do not convert to the parameters of the replicated function");
    (check_size(given), ...);
    if constexpr (accepted) return run_as(std::type_identity<Parameters>(), function, given...);
  }

  /// The same for a function that is not compiled yet. It is traced on every call.
  template <class F, class... Given>
  auto run(const F& function, const Given&... given) const {
    if constexpr (requires { function.compiled(); }) {
      return run(function.compiled(), given...);
    } else {
      return run(jit("run", function), given...);
    }
  }

 private:
  template <class T>
  void check_size(const T& argument) const {
    if constexpr (detail::is_a<T, PerReplica>) {
      if (argument.size() == local_size()) return;
      fail("run: a PerReplica of ", argument.size(), " went to ", local_size(), " replicas in this process");
    }
  }

  template <class... P, class F, class... Given>
  auto run_as(std::type_identity<std::tuple<P...>> /*parameters*/, const Function<F>& function,
              const Given&... given) const {
    // Each argument itself, or its conversion.
    std::vector<std::tuple<decltype(detail::as_parameter<P>(detail::replica_part(given, 0)))...>> rows;
    rows.reserve(local_size());
    std::vector<detail::Arguments> flat(local_size());
    const std::array<std::optional<double>, sizeof...(P)> numbers = {detail::number_for<P>(given)...};
    for (int replica = 0; replica < local_size(); ++replica) {
      rows.emplace_back(detail::as_parameter<P>(detail::replica_part(given, replica))...);
      std::apply([&](const P&... row) { flat[replica].add(row...); }, rows.back());
      std::apply([&](const P&... row) { flat[replica].note_numbers(numbers, row...); }, rows.back());
    }
    detail::GroupArguments arguments{*this, flat, {}};
    [[maybe_unused]] const auto mark = [&](const auto& argument, bool varying) {
      for_each_leaf<Tensor>(argument, [&](const Tensor&) { arguments.varying.push_back(varying); });
    };
    std::apply([&](const P&... row) { (mark(row, detail::is_a<Given, PerReplica>), ...); }, rows.front());

    const auto trace = [&](detail::StandIns& stand_ins) {
      return std::apply([&](const P&... row) { return trace_body(function.body(), stand_ins, row...); }, rows.front());
    };
    detail::Outputs outputs;
    function.cache().call(arguments, trace, outputs);

    using Result = std::remove_cvref_t<std::invoke_result_t<const F&, P&...>>;
    if constexpr (!std::is_void_v<Result>) {
      PerReplica<Result> results;
      auto* next = outputs.arrays.data();
      while (results.size() < local_size()) {
        results.values.push_back(detail::assemble<Result>(outputs.skeleton.get(), next));
      }
      return results;
    }
  }

  std::vector<Device> devices_;
  std::shared_ptr<runtime::Transport> transport_;
  int rank_ = 0, rank_count_ = 1;
};

/// The size of the group that the calling code runs in: 1 outside `Replicas::run`.
int replica_count();

}  // namespace plait
