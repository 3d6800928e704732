#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "plait/data/pipeline.h"

namespace plait::detail {

using data::Position;

/// A step of a pipeline, as a pure function from positions to elements. That one property gives ordered parallelism,
/// resuming and sharding: any thread can compute any element without the ones before it.
class Stage {
 public:
  explicit Stage(std::int64_t size) : size_(size) {}
  virtual ~Stage() = default;

  std::int64_t size() const { return size_; }
  virtual Element at(Position position) const = 0;
  /// The elements at one or more positions, stacked.
  virtual Element stack(std::vector<Position> positions) const;

 private:
  std::int64_t size_;
};
using StagePtr = std::shared_ptr<const Stage>;

/// A stage that only chooses among the elements of another. A batch passes through it as a list of positions, so
/// that the source copies each row once.
class Selection : public Stage {
 public:
  Selection(StagePtr source, std::int64_t size) : Stage(size), source_(std::move(source)) {}

  Element at(Position position) const final {
    to_source({&position, 1});
    return source_->at(position);
  }
  Element stack(std::vector<Position> positions) const final {
    to_source(positions);
    return source_->stack(std::move(positions));
  }

 private:
  /// Replaces each position with the one that it stands for in the source.
  virtual void to_source(std::span<Position> positions) const = 0;

  StagePtr source_;
};

StagePtr make_shuffle(const StagePtr& source, std::int64_t buffer_size, std::uint64_t seed, bool each_epoch);

inline constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;

/// Random bits for `value` under `key`, from SplitMix64's output function. They are the same on every platform.
constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t value) {
  std::uint64_t bits = key + (value + 1) * golden_ratio;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace plait::detail
