#include "plait/data/pipeline.h"

#include <algorithm>

#include "data/epoch_counter.h"
#include "data/rows.h"
#include "data/stage.h"

namespace plait::detail {
namespace {

/// What stages take an endless dataset's size to be. No pass gets that far, and sums of indices cannot overflow.
constexpr std::int64_t longest = std::int64_t{1} << 62;
constexpr int max_threads = 1024;

void require_at_least(std::int64_t least, std::int64_t value, std::string_view what) {
  if (value < least) fail(what, " must be at least ", least, ", but is ", value);
}

class Source final : public Stage {
 public:
  explicit Source(Element rows) : Stage(row_count("from_tensors", rows.tensors)), rows_(std::move(rows)) {
    for (Tensor& x : rows_.tensors) x = x.to(Device());
  }

  Element at(Position position) const override { return copy({&position.index, 1}, {}); }

  Element stack(std::vector<Position> positions) const override {
    std::vector<std::int64_t> indices(positions.size());
    std::transform(positions.begin(), positions.end(), indices.begin(), [](Position each) { return each.index; });
    return copy(indices, {std::ssize(indices)});
  }

 private:
  Element copy(std::span<const std::int64_t> indices, const Shape& leading) const {
    Element element{{}, rows_.structure};
    element.tensors.reserve(rows_.tensors.size());
    for (const Tensor& x : rows_.tensors) element.tensors.push_back(copy_rows(x, indices, leading));
    return element;
  }

  Element rows_;
};

class Map final : public Stage {
 public:
  Map(StagePtr source, Pipeline::Mapper function, std::uint64_t seed)
      : Stage(source->size()), source_(std::move(source)), function_(std::move(function)), key_(mix(0, seed)) {}

  Element at(Position position) const override {
    return function_(source_->at(position), mix(mix(key_, position.epoch), position.index));
  }

 private:
  StagePtr source_;
  Pipeline::Mapper function_;
  std::uint64_t key_;
};

class Batch final : public Stage {
 public:
  Batch(StagePtr source, std::int64_t rows, bool keep_remainder)
      : Stage(keep_remainder ? divide_up(source->size(), rows) : source->size() / rows),
        source_(std::move(source)),
        rows_(rows) {}

  Element at(Position position) const override {
    std::int64_t index = position.index * rows_;
    std::vector<Position> positions(std::min(rows_, source_->size() - index));
    for (Position& each : positions) each = {position.epoch, index++};
    return source_->stack(std::move(positions));
  }

 private:
  StagePtr source_;
  std::int64_t rows_;
};

class Repeat final : public Selection {
 public:
  Repeat(const StagePtr& source, std::int64_t size) : Selection(source, size), period_(source->size()) {}

 private:
  // Epoch 0 repeats the source's epochs 0, 1, 2 and so on. The others start far away, so that they don't overlap.
  void to_source(std::span<Position> positions) const override {
    for (auto& [epoch, index] : positions) {
      epoch = static_cast<std::int64_t>(epoch * golden_ratio + index / period_);
      index %= period_;
    }
  }

  std::int64_t period_;
};

class Stride final : public Selection {
 public:
  Stride(StagePtr source, std::int64_t size, std::int64_t first, std::int64_t step)
      : Selection(std::move(source), size), first_(first), step_(step) {}

 private:
  void to_source(std::span<Position> positions) const override {
    for (Position& position : positions) position.index = first_ + position.index * step_;
  }

  std::int64_t first_, step_;
};

}  // namespace

Element Stage::stack(std::vector<Position> positions) const {
  Element batch = at(positions[0]);
  batch.tensors =
      stack_rows(batch.tensors, std::ssize(positions), [&](std::int64_t row) { return at(positions[row]).tensors; });
  return batch;
}

Pipeline::Pipeline(Element rows) : stage_(std::make_shared<Source>(std::move(rows))) {}

Pipeline Pipeline::then(StagePtr stage) const {
  Pipeline next = *this;
  next.stage_ = std::move(stage);
  return next;
}

void Pipeline::count_epochs() {
  if (!epochs_) epochs_ = std::make_shared<EpochCounter>();
}

void Pipeline::count_epochs_apart(std::uint64_t key) {
  if (epochs_) epochs_ = epochs_->branch(key);
}

std::int64_t Pipeline::size() const { return endless_ ? data::endless : stage_->size(); }

Pipeline Pipeline::map(Mapper function, std::uint64_t identity, int threads, std::optional<std::uint64_t> seed) const {
  if (threads < 1 || threads > max_threads) fail("map: threads must be from 1 to ", max_threads, ", but is ", threads);
  const std::uint64_t kind = function.target_type().hash_code();
  Pipeline next = then(std::make_shared<Map>(stage_, std::move(function), seed.value_or(0)));
  next.count_epochs_apart(mix(kind, identity));
  if (seed) next.count_epochs();
  if (threads > 1) next.threads_ = std::max(threads_, threads);
  return next;
}

Pipeline Pipeline::shuffle(std::int64_t buffer_size, std::uint64_t seed, bool each_epoch) const {
  require_at_least(1, buffer_size, "shuffle: the buffer size");
  Pipeline next = then(make_shuffle(stage_, std::min(buffer_size, stage_->size()), seed, each_epoch));
  if (each_epoch) next.count_epochs();
  return next;
}

Pipeline Pipeline::batch(std::int64_t size, bool keep_remainder) const {
  require_at_least(1, size, "batch: the size");
  Pipeline next = then(std::make_shared<Batch>(stage_, size, keep_remainder));
  next.batch_size_ = std::min(size, stage_->size());
  next.lookahead_ = divide_up(lookahead_, size);
  return next;
}

Pipeline Pipeline::repeat(std::int64_t count) const {
  require_at_least(0, count, "repeat: the count");
  const std::int64_t period = stage_->size();
  const bool overflows = period > 0 && count > longest / period;
  Pipeline next = then(std::make_shared<Repeat>(stage_, overflows ? longest : count * period));
  next.endless_ = overflows || (endless_ && count > 0);
  return next;
}

Pipeline Pipeline::shard(std::int64_t count, std::int64_t index) const {
  if (index < 0 || index >= count) fail("shard: the index must be at least 0 and below ", count, ", but is ", index);
  Pipeline next = then(std::make_shared<Stride>(stage_, divide_up(stage_->size() - index, count), index, count));
  next.count_epochs_apart(mix(count, index));
  return next;
}

Pipeline Pipeline::take(std::int64_t count) const {
  require_at_least(0, count, "take: the count");
  Pipeline next = then(std::make_shared<Stride>(stage_, std::min(count, stage_->size()), 0, 1));
  next.endless_ = endless_ && count == data::endless;
  return next;
}

Pipeline Pipeline::prefetch(std::int64_t count) const {
  require_at_least(1, count, "prefetch: the count");
  Pipeline next = *this;
  next.threads_ = std::max(threads_, 1);
  next.lookahead_ = std::max(lookahead_, count);
  return next;
}

}  // namespace plait::detail
