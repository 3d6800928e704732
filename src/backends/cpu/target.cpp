#include "backends/cpu/target.h"

#include <hwy/targets.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/SubtargetFeature.h>
#include <oneapi/dnnl/dnnl.h>

#include <cstdlib>
#include <memory>

#include "plait/base/error.h"
#include "plait/base/stack.h"

namespace plait::cpu {
namespace {

/// Each level of x86, best first: the features that it adds to the next, and what the two libraries call it.
struct Level {
  const char* features;
  dnnl_cpu_isa_t onednn;
  std::int64_t highway = 0;
};
constexpr Level levels[] = {
    {"+amx-fp16", dnnl_cpu_isa_avx512_core_amx_fp16},
    {"+amx-bf16,+amx-int8", dnnl_cpu_isa_avx512_core_amx},
    {"+avx512fp16", dnnl_cpu_isa_avx512_core_fp16},
    {"+avx512bf16", dnnl_cpu_isa_avx512_core_bf16},
    {"+avx512vnni", dnnl_cpu_isa_avx512_core_vnni},
    {"+avx512bw,+avx512vl,+avx512dq", dnnl_cpu_isa_avx512_core, HWY_AVX3},
    {"+avxvnni", dnnl_cpu_isa_avx2_vnni},
    {"+avx2,+fma,+f16c,+bmi2", dnnl_cpu_isa_avx2, HWY_AVX2},
    {"+avx", dnnl_cpu_isa_avx},
};

void limit_libraries(const llvm::MCSubtargetInfo& processor) {
  dnnl_cpu_isa_t onednn = dnnl_cpu_isa_sse41;
  std::int64_t missing = 0;
  for (const Level& level : levels) {
    if (!processor.checkFeatures(level.features)) {
      missing |= level.highway;
    } else if (onednn == dnnl_cpu_isa_sse41) {
      onednn = level.onednn;
    }
  }
  hwy::DisableTargets(missing);
  if (dnnl_set_max_cpu_isa(onednn) != dnnl_success) fail("PLAIT_CPU: this build of oneDNN cannot be limited");
}

Target choose_target() {
  llvm::InitializeNativeTarget();
  const llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string problem;
  const llvm::Target* architecture = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (architecture == nullptr) fail("LLVM does not know this machine: ", problem);
  const auto describe = [&](const std::string& processor, const std::string& features) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(architecture->createMCSubtargetInfo(triple, processor, features));
  };

  const char* cap = std::getenv("PLAIT_CPU");
  if (cap != nullptr && !describe("", "")->isCPUStringValid(cap)) {
    fail("PLAIT_CPU must be a processor that LLVM knows, such as haswell, but is \"", cap, "\"");
  }
  // A named processor brings its own features, less those that the host lacks.
  llvm::SubtargetFeatures features;
  for (const auto& [feature, is_present] : llvm::sys::getHostCPUFeatures()) {
    if (cap == nullptr || !is_present) features.AddFeature(feature, is_present);
  }
  Target chosen{cap != nullptr ? cap : llvm::sys::getHostCPUName().str(), features.getString()};
  if (!triple.isX86()) {
    chosen.vector_registers = 32;
    return chosen;
  }
  const auto processor = describe(chosen.processor, chosen.features);
  if (!processor->checkFeatures("+64bit")) fail("PLAIT_CPU must be a 64-bit processor, but is ", chosen.processor);
  if (processor->checkFeatures("+avx512bw,+avx512vl")) {
    chosen.vector_bytes = 64;
    chosen.vector_registers = 32;
    chosen.has_cheap_masks = true;
  } else if (processor->checkFeatures("+avx")) {
    chosen.vector_bytes = 32;
  }
  if (cap != nullptr) limit_libraries(*processor);
  return chosen;
}

}  // namespace

const Target& target() {
  static const Target chosen = detail::on_large_stack(choose_target);
  return chosen;
}

}  // namespace plait::cpu
