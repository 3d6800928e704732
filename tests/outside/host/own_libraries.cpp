// A host program's use of its own copies of Plait's dependencies.

#include <absl/strings/cord.h>
#include <dnnl.h>
#include <google/protobuf/descriptor.h>
#include <grpc/grpc.h>
#include <hwy/targets.h>
#include <llvm-c/Core.h>
#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>
#include <zlib.h>

#include <sstream>
#include <string>

/// Versions, results and settings, none of which Plait may change.
std::string use_own_libraries() {
  std::ostringstream report;
  onnx::ModelProto model, copy;
  model.mutable_graph()->set_name("the host's");
  report << copy.ParseFromString(model.SerializeAsString()) << copy.graph().name() << ' '
         << google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName("onnx.ModelProto")->field_count()
         << ' ' << onnx::OpSchemaRegistry::Schema("Conv")->SinceVersion() << ' ';
  grpc_init();
  report << grpc_version_string() << ' ';
  grpc_shutdown();
  LLVMModuleRef module = LLVMModuleCreateWithName("host");
  std::size_t length = 0;
  report << LLVMGetModuleIdentifier(module, &length) << ' ';
  LLVMDisposeModule(module);
  report << std::string(absl::Cord("cord")) << ' ' << zlibVersion() << ' ' << dnnl_version()->minor << ' '
         << dnnl_get_effective_cpu_isa() << ' ' << hwy::SupportedTargets();
  return report.str();
}
