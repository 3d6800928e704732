#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ir/program.h"
#include "plait/tensor/variable.h"
#include "tensor/emit.h"
#include "tensor/traced_number.h"

namespace plait::detail {

/// Names a trace to the values that it made, which may outlive it.
struct TraceTag {
  std::string function;
};

/// A value of a trace.
class Tracer final : public Array {
 public:
  Tracer(const Type& type, std::shared_ptr<const TraceTag> owner, ir::Value id, Tensor outside)
      : Array(type, true), tag(std::move(owner)), value(id), primal(std::move(outside)) {}

  const std::shared_ptr<const TraceTag> tag;
  const ir::Value value;
  /// The same value as the enclosing context sees it, if the trace computes as it records. `item` reads through it.
  const Tensor primal;
  /// Null unless it stands for one.
  mutable TracedNumber::Ptr number;
};

/// Something that sees the ops of this thread in place of a device. Traces nest, and each is in progress from its
/// construction to its destruction or `end`. This stack is the only thread-local state that has meaning.
class Trace {
 public:
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// The innermost trace in progress on this thread, or null.
  static Trace* current() { return innermost; }
  Trace* parent() const { return parent_; }
  const std::string& function() const { return tag_->function; }

  virtual Tensors apply(const ir::Operation& operation, std::span<const Tensor> operands) = 0;

  // A trace that only watches passes these on to its parent, which is what the defaults do.

  /// The value that the traces give a variable, or nothing if the stored value stands.
  virtual std::optional<Tensor> read(const Variable& variable);
  /// Assigns to a variable. Returns the value to store, or nothing if a trace keeps the write for later.
  virtual std::optional<Tensor> write(const Variable& variable, const Tensor& value);
  /// The first of `count` consecutive keys, or nothing if the generator itself must give them.
  virtual std::optional<Tensor> reserve(const random::Generator& generator, std::uint64_t count);
  /// The size of the group that the code is traced for. Asking makes it part of the trace's key.
  virtual int replica_count();
  /// Whether ops end up in a program rather than on a device.
  virtual bool is_staged() const { return parent_ != nullptr && parent_->is_staged(); }

  /// The tracer inside `x` if this trace made it, else null.
  const Tracer* own(const Tensor& x) const;

  /// Throws, naming the function that leaked it, if `x` belongs to a trace that is not in progress on this thread.
  static void check_alive(const Tensor& x);

  /// While one lives, ops go to `trace` (or to devices, for null): how a trace hands work to its parent.
  class Resume {
   public:
    explicit Resume(Trace* trace) : suspended_(std::exchange(innermost, trace)) {}
    Resume(const Resume&) = delete;
    Resume& operator=(const Resume&) = delete;
    ~Resume() { innermost = suspended_; }

   private:
    Trace* suspended_;
  };

 protected:
  /// `function` is for messages. Throws if traces are nested too deeply, as they are under endless recursion.
  explicit Trace(std::string function);
  ~Trace() { end(); }

  /// Hands ops back to the parent.
  void end();
  Tensor make_tracer(const Type& type, ir::Value value, Tensor primal = {}) const;

 private:
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Trace* innermost = nullptr;

  Trace* parent_;
  int depth_;
  std::shared_ptr<const TraceTag> tag_;
};

/// Whether this thread's ops end up in a program.
inline bool is_staging() { return Trace::current() != nullptr && Trace::current()->is_staged(); }

/// The first of `count` consecutive keys from a generator, as a `u64` scalar.
Tensor reserve_keys(const random::Generator& generator, std::uint64_t count);

}  // namespace plait::detail
