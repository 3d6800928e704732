// host MODEL: uses all of Plait's libraries and then its own, and prints what its own say. With no Plait, only that.

#include <cstdio>
#include <string>

std::string use_own_libraries();

#ifdef WITH_PLAIT
#include <plait/onnx/onnx.h>
#include <plait/plait.h>
#include <plait/runtime/worker.h>
using namespace plait;

static bool use_plait(const char* path) {
  const Tensor y = onnx::Model(path)({tensor({{1.0, 1.0}}), tensor({10.0}), tensor({1}, i64)})[0];
  const remote::Worker worker({.listen = "127.0.0.1:0"});
  const auto work = jit([](Tensor x) { return max(conv(x, ones({5, 5, 8, 8}))) + max(matmul(x, x)); });
  const Tensor z = work(ones({1, 8, 8, 8}).to(connect(worker.address(), {}).front()));
  io::write_safetensors("result.safetensors", {{"z", z}});
  return y.to_vector<float>() == std::vector<float>{15, 17, 19} && z.item<int>() == 208 &&
         max(conv(ones({1, 8, 8, 8}), ones({5, 5, 8, 8}))).item<int>() == 200;
}
#else
static bool use_plait(const char* /*path*/) { return true; }
#endif

int main(int /*count*/, char** arguments) {
  if (!use_plait(arguments[1])) return 1;
  std::puts(use_own_libraries().c_str());
  return use_plait(arguments[1]) ? 0 : 1;
}
