#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>

#include "data/epoch_counter.h"
#include "data/stage.h"
#include "plait/base/background.h"
#include "plait/tensor/host_call.h"

namespace plait::detail {

/// The elements that have been started and not yet handed out, in order. With no workers its capacity is 0, and
/// each consumer computes the element that it takes.
class Cursor::Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue(StagePtr stage, Position start, std::size_t capacity)
      : stage_(std::move(stage)), capacity_(capacity), next_(start) {}

  void start_worker() {
    workers_.start([self = shared_from_this()] { self->work(); });
  }

  void stop() {
    if (workers_.is_inherited()) return;
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    room_.notify_all();
    workers_.join();
  }

  std::optional<Element> next() {
    if (workers_.is_inherited()) {
      fail("next: this iterator's threads stayed in the parent at fork; in the child, call iterate(pass.position())");
    }
    if (Inside::of(&workers_)) fail("next: a function of a dataset cannot take from the iterator that is running it");
    std::unique_lock lock(mutex_);
    const auto at_end = [&] { return next_.index == stage_->size(); };
    ready_.wait(lock, [&] { return capacity_ == 0 || at_end() || (!slots_.empty() && slots_.front().ready()); });
    if (at_end()) return std::nullopt;
    const Position position{next_.epoch, next_.index++};
    if (capacity_ == 0) {
      lock.unlock();
      const Inside working(&workers_);
      return stage_->at(position);
    }

    Slot slot = std::move(slots_.front());
    slots_.pop_front();
    // Workers refill half of the queue in one go, since waking one takes a core from the consumer's own work.
    const bool wake = !filling_ && slots_.size() <= capacity_ / 2;
    filling_ = filling_ || wake;
    lock.unlock();
    if (wake) room_.notify_all();
    if (slot.error) std::rethrow_exception(slot.error);
    return std::move(slot.element);
  }

  Position position() {
    if (workers_.is_inherited()) return next_;  // Nothing moves it here, and a worker may have kept the lock.
    const std::scoped_lock lock(mutex_);
    return next_;
  }

 private:
  struct Slot {
    std::optional<Element> element;
    std::exception_ptr error;

    bool ready() const { return element || error; }
  };

  Slot compute(Position position) const {
    try {
      return {stage_->at(position), nullptr};
    } catch (...) {
      return {std::nullopt, std::current_exception()};
    }
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      room_.wait(lock, [&] { return stopping_ || filling_; });
      const Position position{next_.epoch, next_.index + std::ssize(slots_)};
      if (stopping_ || position.index == stage_->size()) return;
      slots_.emplace_back();
      filling_ = slots_.size() < capacity_;
      lock.unlock();
      Slot slot = compute(position);
      lock.lock();
      slots_[position.index - next_.index] = std::move(slot);
      ready_.notify_all();
    }
  }

  const StagePtr stage_;
  const std::size_t capacity_;
  std::mutex mutex_;
  std::condition_variable ready_, room_;
  Position next_;
  std::deque<Slot> slots_;
  bool filling_ = true;
  bool stopping_ = false;
  ThreadGroup workers_;
};

Cursor::Cursor(const Pipeline& pipeline, std::optional<Position> start) {
  refuse_while_tracing("iterate");
  const std::int64_t size = pipeline.stage_->size();
  if (start && (start->index < 0 || start->index > size)) {
    fail("iterate: the index must be from 0 to the dataset's size, ", size, ", but is ", start->index);
  }
  const bool is_named = start.has_value();
  if (!start) start = {.epoch = pipeline.epochs_ ? pipeline.epochs_->take(pipeline.stage_.get()) : 0};

  // Half of the queue must be enough to keep parallel workers busy.
  const std::int64_t least = pipeline.threads_ > 1 ? 2 * pipeline.threads_ : 0;
  const auto queue = std::make_shared<Queue>(pipeline.stage_, *start, std::max(pipeline.lookahead_, least));
  // The workers own the queue too, so the iterators are counted apart, and the last of them stops it.
  queue_ = {queue.get(), [queue](Queue* /*same*/) { queue->stop(); }};
  for (int i = 0; i < pipeline.threads_; ++i) queue->start_worker();
  if (!pipeline.epochs_) return;
  EpochCounter::Pass pass{pipeline.stage_.get(), start->epoch, {}};
  if (!is_named) {
    pass.is_unread = [iterators = std::weak_ptr(queue_), depth = fork_depth()] {
      const std::shared_ptr<Queue> open = depth == fork_depth() ? iterators.lock() : nullptr;
      return open && open->position().index == 0;
    };
  }
  pipeline.epochs_->note(std::move(pass));
}

std::optional<Element> Cursor::next() const {
  refuse_while_tracing("Iterator::next");
  // A copy, since a function of the dataset may drop this iterator meanwhile.
  return std::shared_ptr(queue_)->next();
}

Position Cursor::position() const {
  refuse_while_tracing("Iterator::position");
  return queue_->position();
}

}  // namespace plait::detail
