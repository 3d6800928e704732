#include "backends/cpu/eager/eager.h"
#include "backends/cpu/execution/executable.h"
#include "backends/cpu/target.h"
#include "plait/base/stack.h"

namespace plait {
namespace cpu {
namespace {

/// `cpu:N` are logical devices: they share one memory and one pool.
class CpuBackend final : public runtime::Backend {
 public:
  std::string_view platform() const override { return "cpu"; }
  int device_limit() const override { return 1024; }
  int default_device_count() const override { return 1; }
  bool shares_memory() const override { return true; }
  std::string describe(int /*index*/) const override { return "this machine's cores, through Plait's own compiler"; }

  Ref<Buffer> create(const Type& type, Device device, detail::FunctionRef<void(void*)> fill) override {
    Ref<Buffer> buffer = HostBuffer::make(type, device);
    fill(HostBuffer::data(*buffer));
    return buffer;
  }

  Ref<Buffer> borrow(const Type& type, Device device, std::shared_ptr<const void> data) override {
    return HostBuffer::borrow(type, device, std::move(data));
  }

  std::shared_ptr<const void> read(Buffer& buffer) override { return HostBuffer::share(buffer); }

  Ref<Buffer> run(const ir::Operation& operation, runtime::Buffers operands, const Type& result,
                  Device device) override {
    target();
    return run_eagerly(operation, operands, result, device);
  }

  std::shared_ptr<const runtime::Executable> compile(const ir::ProgramPtr& program,
                                                     const runtime::CompileOptions& options) override {
    target();
    return detail::on_large_stack([&] { return make_executable(*program, options); });
  }
};

constinit CpuBackend backend;

}  // namespace
}  // namespace cpu

runtime::Backend& runtime::host_backend() { return cpu::backend; }

}  // namespace plait
