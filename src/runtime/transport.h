#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "plait/base/error.h"
#include "runtime/backend.h"

namespace plait::runtime {

/// A failure that the other ranks know of already, or cannot be told of.
class GroupError : public Error {
 public:
  using Error::Error;
};

/// The link between the processes of a group, its ranks. All of them call the same methods in the same order.
///
/// A subclass only moves bytes. The arithmetic is here, in rank order, so every rank gets the same bits.
class Transport {
 public:
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Above 0, and never used again in this process.
  std::uint64_t id() const { return id_; }

  /// Throws unless every other rank checks in with the same `purpose`. It comes before each of the collectives below,
  /// so that the ranks agree on what is sent, and a rank that has failed has a place to say so.
  void check_in(std::uint64_t purpose);
  /// Takes the place of this rank's next `check_in`, and makes that of the others throw.
  void report_failure() noexcept;

  /// The words of all ranks, rank after rank.
  std::vector<std::uint64_t> all_gather(std::span<const std::uint64_t> words);
  // These take buffers on any device.
  /// The first axis of the result has the rows of all ranks.
  Ref<Buffer> all_gather(Buffer& rows);
  Ref<Buffer> all_reduce(ir::Op combine, Buffer& x);
  /// The value of rank 0.
  Ref<Buffer> broadcast(Buffer& x);

  /// Held for the whole of a call, so that the messages of two threads never mix.
  std::mutex call_mutex;
  /// How many calls the group has begun. Guarded by `call_mutex`.
  std::uint64_t calls = 0;

 protected:
  Transport(int rank, int size);

  /// Host memory, which a transfer that is given up on can keep alive.
  struct Bytes {
    std::shared_ptr<const void> data;
    std::size_t size = 0;
  };

  /// Sends `sent[r]` to each other rank r, fills `received[r]` with what r sends, and waits for all of it. Empty
  /// entries, and this rank's own, are skipped. Throws a `GroupError` if a rank does not answer in time.
  virtual void exchange(std::span<const Bytes> sent, std::span<const Bytes> received) = 0;

 private:
  static Bytes bytes_of(Buffer& buffer);
  static Bytes part_of(const Bytes& whole, std::size_t start, std::size_t size);
  /// Gives `own` to every rank, this one included.
  void share(const Bytes& own, std::span<const Bytes> places);
  /// The equal parts of `buffer`, one for each rank.
  std::vector<Bytes> parts_for_ranks(Buffer& buffer) const;

  int rank_, size_;
  std::uint64_t id_;
};

/// `operation` of buffers on any device, run on the host.
Ref<Buffer> run_on_host(const ir::Operation& operation, std::vector<Buffer*> operands, const Type& result);

}  // namespace plait::runtime
