#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/program.h"
#include "plait/base/function_ref.h"
#include "plait/runtime/array.h"
#include "plait/runtime/device.h"
#include "plait/runtime/precision.h"

namespace plait::runtime {

using detail::FunctionRef;
using detail::Ref;

class Contents;

/// An array on a device. A back end may return one before its contents are ready, and wait in `Backend::read`.
class Buffer : public detail::Array {
 public:
  Device device() const { return device_; }
  /// Whether the contents will never be ready. It never waits, and may say no until that has been thrown to someone.
  virtual bool has_failed() const { return false; }

  /// From now on, the copies that work on other devices needs stay with this buffer: for the values of variables and
  /// for captured tensors, which every call uses again.
  void keep_copies() { keeps_copies_.store(true, std::memory_order_relaxed); }
  bool keeps_copies() const { return keeps_copies_.load(std::memory_order_relaxed); }
  /// The copy that is kept on `device` and has not failed, or null. It lives as long as the caller holds this buffer.
  Buffer* copy_on(Device device) const;
  /// Keeps `copy`, which nobody else holds.
  Buffer* add_copy(Ref<Buffer> copy);
  /// Whether there is one reference to this buffer, and one to each of its copies.
  bool has_one_owner() const;
  /// Only for the one owner, when the contents have changed.
  void drop_copies();

  /// What prepared weights are kept under.
  Contents& contents() const;
  /// For the sole owner of a buffer, before it writes to it.
  void end_contents() {
    if (contents_.load(std::memory_order_relaxed) != nullptr) drop_contents();
  }

 protected:
  Buffer(const Type& type, Device device) : Array(type, false), device_(device) {}
  ~Buffer() override {
    if (copies_.load(std::memory_order_relaxed) != nullptr) drop_copies();
    end_contents();
  }

 private:
  /// A list that only grows while the buffer is shared, so that warm calls read it with no lock.
  struct Copy;

  void drop_contents();

  Device device_;
  std::atomic<bool> keeps_copies_ = false;
  std::atomic<Copy*> copies_ = nullptr;
  mutable std::atomic<Contents*> contents_ = nullptr;
};

using Buffers = std::span<Buffer* const>;
using BufferResults = std::span<Ref<Buffer>>;

/// A result that is the next value of a parameter, and so may take over its memory.
struct Update {
  std::size_t parameter = 0;
  std::size_t result = 0;
  friend bool operator==(const Update&, const Update&) = default;
};

class Transport;

struct CompileOptions {
  /// One device for each replica of this process. A back end is given only its own.
  std::vector<Device> devices;
  /// Which parameters differ between replicas. Empty when none does.
  std::vector<bool> varying;
  std::vector<Update> updates;
  /// The link to the replicas of other processes, or null. A back end is never given one.
  std::shared_ptr<Transport> transport;
  /// Which parameters are likely to be the same buffers in the next call, as weights are. May be empty.
  std::vector<bool> stable;
  ProductPrecision precision = ProductPrecision::full;
  friend bool operator==(const CompileOptions&, const CompileOptions&) = default;
};

/// The caller's side of updates in place.
class Donor {
 public:
  /// Called at most once in a run, after all that can fail and before the first write in place. From then until the
  /// run ends, the caller lets nobody take a new reference to the updated parameters.
  virtual void begin_commit() = 0;
  /// After `begin_commit`: whether nobody but the caller holds this parameter's buffer.
  virtual bool may_overwrite(std::size_t parameter) const = 0;

  /// A copy of a buffer as it was before the run, or null if the run does not overwrite it.
  using OldContents = detail::FunctionRef<Ref<Buffer>(Buffer&)>;
  /// After `begin_commit`: the run is taking long, so a caller with readers should let them go on with copies.
  virtual void suspend_commit(OldContents /*old_contents*/) {}

 protected:
  ~Donor() = default;
};

/// A compiled program. Any number of threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// `arguments` and `results` hold those of the first replica, then those of the second, and so on. Without a
  /// `donor`, no argument is overwritten.
  virtual void run(Buffers arguments, BufferResults results, Donor* donor) const = 0;

  /// The program after optimization, for people to read.
  virtual std::string describe() const = 0;
};

/// A platform. Back ends live as long as the process, and every method is safe on any thread.
class Backend {
 public:
  virtual std::string_view platform() const = 0;
  /// How many devices may be named, and how many the platform's name alone stands for.
  virtual int device_limit() const = 0;
  virtual int default_device_count() const = 0;
  /// Whether each of its devices can use the buffers of the others as they are.
  virtual bool shares_memory() const = 0;

  /// What the device with this index is, for people.
  virtual std::string describe(int /*index*/) const { return std::string(platform()); }

  /// A buffer whose row-major elements `fill` writes.
  virtual Ref<Buffer> create(const Type& type, Device device, FunctionRef<void(void*)> fill) = 0;
  /// A buffer with the contents of host memory that stays unchanged while `data` is held.
  virtual Ref<Buffer> borrow(const Type& type, Device device, std::shared_ptr<const void> data) = 0;
  /// The contents in host memory, once they are ready.
  virtual std::shared_ptr<const void> read(Buffer& buffer) = 0;
  /// Returns once the contents are ready, or throws why they never will be.
  virtual void wait(Buffer& buffer) { read(buffer); }

  /// A buffer of any back end on `device`, which is one of this back end's. By default it goes through host memory.
  virtual Ref<Buffer> copy(Buffer& buffer, Device device) {
    return borrow(buffer.type(), device, buffer.device().backend().read(buffer));
  }

  /// Runs one operation that has one result, of type `result`. Of those with regions it sees only `map`.
  virtual Ref<Buffer> run(const ir::Operation& operation, Buffers operands, const Type& result, Device device) = 0;
  virtual std::shared_ptr<const Executable> compile(const ir::ProgramPtr& program, const CompileOptions& options) = 0;

 protected:
  ~Backend() = default;
};

/// The CPU back end, which every build has. `backends/cpu` defines it.
Backend& host_backend();

/// `buffer` on `device`.
Ref<Buffer> transfer(Buffer& buffer, Device device);

/// Where work on these buffers runs: on an accelerator if one is there, else on the first device other than `cpu:0`.
Device choose_device(Buffers buffers);

/// Replaces the buffers that `device` cannot use as they are with copies. `copies` keeps alive those that the
/// originals do not keep.
void gather_on(Device device, std::span<Buffer*> buffers, std::vector<Ref<Buffer>>& copies);

/// The executable for a program, compiled only if no equal program was used recently.
std::shared_ptr<const Executable> compile(const ir::ProgramPtr& program, const CompileOptions& options);

}  // namespace plait::runtime
