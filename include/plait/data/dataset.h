#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "plait/data/pipeline.h"
#include "plait/data/shard.h"

namespace plait::data {

/// One pass over a dataset, for `next` or a range-based `for`. Copies share the pass. Any number of threads may take
/// from it, and each element goes to one of them. Dropping the last copy ends its background threads.
template <class T>
class Iterator {
 public:
  explicit Iterator(detail::Cursor cursor) : cursor_(std::move(cursor)) {}

  /// The next element, or nothing at the end. If a stage threw on that element, this throws the same and steps past it.
  std::optional<T> next() const {
    const std::optional<detail::Element> element = cursor_.next();
    if (!element) return std::nullopt;
    return element->as<T>();
  }

  /// The position of the next element to be handed out, however many have been prefetched.
  Position position() const { return cursor_.position(); }

  /// What a range-based `for` steps with.
  struct Loop {
    /// The pass, and the element that the loop is at, which is nothing at the end.
    const Iterator* source;
    std::optional<T> current;

    T& operator*() { return *current; }
    void operator++() { current = source->next(); }
    bool operator==(std::nullopt_t /*end*/) const { return !current; }
  };
  Loop begin() const { return {this, next()}; }
  std::nullopt_t end() const { return std::nullopt; }

 private:
  detail::Cursor cursor_;
};

/// What `batch` does with the examples that are left over at the end.
enum class Remainder : bool { drop, keep };

/// Whether a shuffle has a new order in each epoch. One that a split follows must not, or the parts would mix.
enum class Reshuffle : std::uint8_t { each_epoch, never };

/// A recipe for a sequence of trees of type `T`. The recipe never changes, and each stage returns a new one.
/// An element depends only on its `Position`: never on timing, on threads or on what was read before.
template <class T>
class Dataset {
 public:
  explicit Dataset(detail::Pipeline pipeline) : pipeline_(std::move(pipeline)) {}

  /// Each element becomes `function(element)`, in order. With `threads` above 1, that many background threads work on
  /// different elements of the final dataset. `function` must be safe to call from several threads at once.
  template <class F>
  auto map(F function, int threads = 1) const {
    const auto keyless = [function](T element, std::uint64_t /*key*/) { return function(std::move(element)); };
    return mapped(keyless, detail::identity_of(function), threads, {});
  }

  /// A `map` with `function(element, generator)`. The generator depends only on `seed` and the element's position,
  /// so random changes are new in each epoch, and the same after resuming.
  template <class F>
  auto augment(F function, std::uint64_t seed, int threads = 1) const {
    const auto seeded = [function](T element, std::uint64_t key) {
      return function(std::move(element), random::Generator(key));
    };
    return mapped(seeded, detail::identity_of(function), threads, seed);
  }

  /// Draws each element at random from a buffer of the next `buffer_size`. The buffer holds only positions, at most
  /// 2^27 of them, so `shuffle(size(), seed)` is a cheap full shuffle.
  Dataset shuffle(std::int64_t buffer_size, std::uint64_t seed, Reshuffle when = Reshuffle::each_epoch) const {
    return Dataset(pipeline_.shuffle(buffer_size, seed, when == Reshuffle::each_epoch));
  }

  /// Stacks each `size` elements along a new first axis.
  Dataset batch(std::int64_t size, Remainder remainder = Remainder::keep) const {
    detail::require_only_tensors<T>();
    return Dataset(pipeline_.batch(size, remainder == Remainder::keep));
  }

  /// `count` epochs, one after the other.
  Dataset repeat(std::int64_t count = endless) const { return Dataset(pipeline_.repeat(count)); }

  /// Every `count`th element, starting with the one at `index`: one of `count` parts that do not overlap.
  Dataset shard(std::int64_t count, std::int64_t index) const { return Dataset(pipeline_.shard(count, index)); }

  /// The first `count` elements, or all if there are fewer.
  Dataset take(std::int64_t count) const { return Dataset(pipeline_.take(count)); }

  /// Computes up to `count` elements ahead on a background thread, which wakes when half of them have been used.
  Dataset prefetch(std::int64_t count) const { return Dataset(pipeline_.prefetch(count)); }

  /// Splits each batch over `group`, for `Replicas::run`. A short last batch gets the same shapes as the others.
  Dataset<PerReplica<Shard<T>>> distribute(const Replicas& group) const {
    return map([group, rows = pipeline_.batch_size()](const T& batch) { return data::distribute(batch, group, rows); });
  }

  /// Keeps of each batch the rows of this process's replicas, for `data_parallel`. Later stages then work on those
  /// alone, and every rank has the same number of batches.
  Dataset<PerReplica<T>> split(const Replicas& group) const {
    return map([group](const T& batch) { return data::split(batch, group); });
  }

  /// The number of elements in an epoch, or `endless`.
  std::int64_t size() const { return pipeline_.size(); }

  /// A pass over the epoch after that of the latest pass, from 0, so each is shuffled and augmented anew.
  Iterator<T> iterate() const { return Iterator<T>(detail::Cursor(pipeline_, std::nullopt)); }
  /// A pass from `start` to the end of its epoch: `iterate({.epoch = 3})`, or `iterate(saved_position)`.
  Iterator<T> iterate(Position start) const { return Iterator<T>(detail::Cursor(pipeline_, start)); }

 private:
  template <class F>
  auto mapped(F function, std::uint64_t identity, int threads, std::optional<std::uint64_t> seed) const {
    const auto erased = [function](const detail::Element& element, std::uint64_t key) {
      return detail::Element::of(function(element.as<T>(), key));
    };
    return Dataset<std::invoke_result_t<F, T, std::uint64_t>>(pipeline_.map(erased, identity, threads, seed));
  }

  detail::Pipeline pipeline_;
};

/// The dataset whose element i holds row i of each tensor in `rows`.
template <class T>
Dataset<T> from_tensors(T rows) {
  detail::require_only_tensors<T>();
  return Dataset<T>(detail::Pipeline(detail::Element::of(std::move(rows))));
}

}  // namespace plait::data
