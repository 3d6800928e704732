// From LLVM IR to code that can be called, through ORC.

#include "backends/cpu/codegen/kernel.h"

#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <mutex>

#include "backends/cpu/codegen/emit.h"
#include "base/float_mode.h"
#include "base/immortal.h"
#include "base/lru_cache.h"
#include "plait/base/error.h"
#include "plait/base/stack.h"
#include "plait/runtime/profiler.h"
#include "runtime/disk_cache.h"

namespace plait::cpu {
namespace {

void check(llvm::Error error) {
  if (error) fail("LLVM could not make a kernel: ", llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

llvm::orc::JITTargetMachineBuilder set_up_llvm() {
  const Target& chosen = target();
  // LLVM would otherwise abort. This copy of it is Plait's alone, so a host's own keeps its handlers.
  llvm::install_fatal_error_handler(
      [](void*, const char* reason, bool) { fail("LLVM could not make a kernel: ", reason); });
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
  llvm::orc::JITTargetMachineBuilder machine{llvm::Triple(llvm::sys::getProcessTriple())};
  machine.setCPU(chosen.processor).setFeatures(chosen.features);
  machine.setCodeModel(llvm::CodeModel::Small).setRelocationModel(llvm::Reloc::PIC_);
  machine.getOptions().AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return machine;
}

const llvm::orc::JITTargetMachineBuilder& machine_description() {
  static const auto description = set_up_llvm();
  return description;
}

/// The process's one linker. Threads generate code side by side, each with a target machine of its own.
class Jit {
 public:
  Jit() {
    linker_ = checked(llvm::orc::LLJITBuilder()
                          .setJITTargetMachineBuilder(description_)
                          .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                          .create());
  }

  std::shared_ptr<const Kernel> compile(const Nest& nest, const std::string& fingerprint) {
    std::string code;
    std::shared_ptr<const Kernel> kernel;
    runtime::load_or_generate(
        {.key = [&] { return detail::text(target().processor, ' ', target().features, '\n', fingerprint); },
         .generate = [&] { kernel = link(code = generate(nest)); },
         .serialize = [&] { return std::move(code); },
         .load = [&](std::string_view stored) { kernel = link(stored); }});
    return kernel;
  }

 private:
  /// Every kernel has this name, in a library of its own.
  static constexpr const char* symbol = "kernel";

  struct Linked : Kernel {
    ~Linked() {
      if (library != nullptr) detail::immortal<Jit>().unload(*library);
    }
    llvm::orc::JITDylib* library = nullptr;
  };

  /// The kernel's grain, followed by its object file.
  std::string generate(const Nest& nest) {
    const detail::Span span(Activity::compilation, [] { return "generating a kernel"; });
    const detail::DefaultFloatMode mode;
    llvm::LLVMContext context;
    context.setDiscardValueNames(true);
    llvm::Module module(symbol, context);
    module.setDataLayout(linker_->getDataLayout());
    module.setTargetTriple(linker_->getTargetTriple());
    const std::int64_t grain = emit_kernel(nest, target(), symbol, module);

    std::unique_ptr<llvm::TargetMachine> machine = take_machine();
    const auto object = checked(llvm::orc::SimpleCompiler(*machine)(module));
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(machine));
    return std::string(reinterpret_cast<const char*>(&grain), sizeof(grain)).append(object->getBuffer());
  }

  std::shared_ptr<const Kernel> link(std::string_view code) {
    auto kernel = std::make_shared<Linked>();
    code.remove_prefix(code.copy(reinterpret_cast<char*>(&kernel->grain), sizeof(kernel->grain)));
    const std::scoped_lock lock(mutex_);
    llvm::Expected<llvm::orc::JITDylib&> library = linker_->createJITDylib(detail::text(kernels_made_++));
    check(library.takeError());
    kernel->library = &*library;
    check(linker_->addObjectFile(*library, llvm::MemoryBuffer::getMemBufferCopy(code)));
    kernel->run = checked(linker_->lookup(*library, symbol)).toPtr<decltype(Kernel::run)>();
    return kernel;
  }

  std::unique_ptr<llvm::TargetMachine> take_machine() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return checked(description_.createTargetMachine());
    std::unique_ptr<llvm::TargetMachine> machine = std::move(idle_.back());
    idle_.pop_back();
    return machine;
  }

  void unload(llvm::orc::JITDylib& library) noexcept try {
    const std::scoped_lock lock(mutex_);
    llvm::consumeError(linker_->getExecutionSession().removeJITDylib(library));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): with no memory to unload it, the code stays.
  }

  llvm::orc::JITTargetMachineBuilder description_ = machine_description();
  std::mutex mutex_;
  std::unique_ptr<llvm::orc::LLJIT> linker_;
  std::vector<std::unique_ptr<llvm::TargetMachine>> idle_;
  std::uint64_t kernels_made_ = 0;
};

struct Fingerprint {
  std::string bytes;

  std::size_t hash() const { return std::hash<std::string>()(bytes); }
  friend bool operator==(const Fingerprint&, const Fingerprint&) = default;
};

struct RecentKernels : detail::LruCache<Fingerprint, std::shared_ptr<const Kernel>> {
  RecentKernels() : LruCache(512) {}
};

}  // namespace

std::shared_ptr<const Kernel> compile_kernel(const Nest& nest) {
  return detail::on_large_stack([&] {
    const Fingerprint key{nest.fingerprint()};
    return detail::immortal<RecentKernels>().find_or_make(
        key, [&] { return detail::immortal<Jit>().compile(nest, key.bytes); });
  });
}

}  // namespace plait::cpu
