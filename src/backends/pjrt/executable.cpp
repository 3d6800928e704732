#include "backends/pjrt/executable.h"

#include <algorithm>
#include <future>

#include "backends/pjrt/compile.h"
#include "base/float_mode.h"
#include "plait/base/error.h"
#include "plait/base/inline_vector.h"
#include "plait/base/stack.h"
#include "runtime/labels.h"
#include "runtime/prepared_weights.h"
#include "runtime/stages.h"
#include "stablehlo/stablehlo.h"

namespace plait::pjrt {
namespace {

using detail::InlineVector;

// Fields in the wire format of protocol buffers, which spares every program a dependency on protobuf.
std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}
std::string field(int number, std::uint64_t value) { return varint(8 * number) + varint(value); }
std::string field(int number, const std::string& bytes) {
  return varint(8 * number + 2) + varint(bytes.size()) + bytes;
}

/// XLA's `CompileOptionsProto`.
std::string serialized_options(const Client& client, std::span<const Device> devices) {
  enum : std::uint8_t { executable_build_options = 3, env_option_overrides = 7 };
  enum : std::uint8_t { device_ordinal = 1, num_replicas = 4, num_partitions = 5, device_assignment = 9 };
  enum : std::uint8_t { replica_count = 1, computation_count = 2, computation_devices = 3, replica_device_ids = 1 };
  enum : std::uint8_t { key = 1, value = 2, string_field = 1, bool_field = 2 };

  std::string ids;
  for (const Device device : devices) ids += varint(client.units[device.index()].id);
  const std::string assignment = field(replica_count, devices.size()) + field(computation_count, 1) +
                                 field(computation_devices, field(replica_device_ids, ids));
  constexpr std::uint64_t unset = -1;
  std::string options =
      field(executable_build_options, field(device_ordinal, unset) + field(num_replicas, devices.size()) +
                                          field(num_partitions, 1) + field(device_assignment, assignment));
  const auto set = [&](const std::string& flag, const std::string& setting) {
    options += field(env_option_overrides, field(key, flag) + field(value, setting));
  };
  const std::string off = field(bool_field, 0U);
  set("xla_allow_excess_precision", off);  // It would skip conversions to 16-bit floats and back.
  if (client.plugin.platform() == "xla_cpu") set("xla_cpu_enable_fast_min_max", off);  // It would drop NaN.
  if (!client.cuda_folder.empty()) set("xla_gpu_cuda_data_dir", field(string_field, client.cuda_folder.string()));
  return options;
}

/// The positions of the parameters that a program uses or updates. A plugin spends time on each one that it is given.
std::vector<std::size_t> needed_parameters(const ir::Program& program, std::span<const runtime::Update> updates) {
  std::vector<bool> is_needed(program.value_count());
  for (const ir::Instruction& instruction : program.instructions()) {
    for (const ir::Value operand : instruction.operands) is_needed[operand] = true;
  }
  for (const ir::Value result : program.results()) is_needed[result] = true;
  for (const runtime::Update& update : updates) is_needed[program.parameters()[update.parameter]] = true;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < program.parameters().size(); ++i) {
    if (is_needed[program.parameters()[i]]) positions.push_back(i);
  }
  return positions;
}

/// Keeping other values could take much of the device's memory, as weights that are widened from 8 bits would.
runtime::SplitProgram split_off_filters_and_vectors(const ir::ProgramPtr& program, const std::vector<bool>& stable) {
  const std::vector<bool> is_stable = runtime::stable_values(*program, stable);
  const std::vector<bool> is_constant = runtime::stable_values(*program, {});
  return runtime::split_off_preparation(program, stable, [&](const ir::Instruction& user, std::size_t operand) {
    const Type& type = program->type(user.operands[operand]);
    if (is_constant[user.operands[operand]] || (!user.results.empty() && is_stable[user.result()])) return false;
    return (user.op() == ir::Op::conv && operand == 1) || (type.rank() == 1 && type.size() <= 1 << 16);
  });
}

class Executable final : public runtime::Executable {
 public:
  Executable(Client& client, ir::ProgramPtr program, runtime::CompileOptions options)
      : client_(client),
        program_(std::move(program)),
        options_(std::move(options)),
        result_types_(program_->result_types()),
        inputs_(needed_parameters(*program_, options_.updates)) {
    const std::string settings = serialized_options(client, options_.devices);
    const detail::DefaultFloatMode mode;
    constexpr std::size_t xla_stack_bytes = std::size_t{512} << 20;  // Its compiler recurses deeply.
    detail::run_on_large_stack([&] { handle_ = compile_module(client, text(), settings); }, xla_stack_bytes);
  }
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable() override { client_.plugin.destroy(&PJRT_Api::PJRT_LoadedExecutable_Destroy, {.executable = handle_}); }

  void run(runtime::Buffers arguments, runtime::BufferResults results, runtime::Donor* donor) const override {
    const std::size_t replicas = options_.devices.size();
    const std::size_t each = arguments.size() / replicas;
    InlineVector<PJRT_Buffer*, 32> inputs, outputs(results.size());
    for (std::size_t replica = 0; replica < replicas; ++replica) {
      for (const std::size_t i : inputs_) inputs.push_back(DeviceBuffer::of(*arguments[replica * each + i]).handle());
    }
    InlineVector<PJRT_Buffer**> input_lists, output_lists;
    for (std::size_t replica = 0; replica < replicas; ++replica) {
      input_lists.push_back(inputs.data() + replica * inputs_.size());
      output_lists.push_back(outputs.data() + replica * result_types_.size());
    }

    std::unique_lock in_turn(client_.group_launch, std::defer_lock);
    if (replicas > 1 && !client_.plugin.is_inherited()) in_turn.lock();
    if (donor != nullptr && !options_.updates.empty()) donor->begin_commit();
    InlineVector<std::int64_t> kept;
    InlineVector<DeviceBuffer*, 32> donated;
    for (const runtime::Update& update : options_.updates) {
      bool is_ours = donor != nullptr && donor->may_overwrite(update.parameter);
      for (std::size_t i = update.parameter; i < arguments.size(); i += each)
        is_ours = is_ours && !DeviceBuffer::of(*arguments[i]).is_borrowed();
      for (std::size_t i = update.parameter; is_ours && i < arguments.size(); i += each)
        donated.push_back(&DeviceBuffer::of(*arguments[i]));
      if (!is_ours) kept.push_back(static_cast<std::int64_t>(input_of(update.parameter)));
    }

    const std::int64_t launch = detail::is_profiling() ? detail::nanoseconds_now() : 0;
    Padded settings(PJRT_ExecuteOptions{.non_donatable_input_indices = kept.data(),
                                        .num_non_donatable_input_indices = kept.size()});
    try {
      // Small programs run on this thread.
      const detail::DefaultFloatMode mode;
      client_.plugin.call("running a program", &PJRT_Api::PJRT_LoadedExecutable_Execute,
                          {.executable = handle_,
                           .options = &settings.arguments,
                           .argument_lists = input_lists.data(),
                           .num_devices = replicas,
                           .num_args = inputs_.size(),
                           .output_lists = output_lists.data()});
    } catch (const Error&) {
      for (DeviceBuffer* buffer : donated) buffer->check_if_lost();
      throw;
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] =
          detail::make_ref<DeviceBuffer>(result_types_[i % result_types_.size()],
                                         options_.devices[i / result_types_.size()], client_.plugin, outputs[i]);
    }
    for (std::size_t i = 0; launch != 0 && i < results.size(); i += result_types_.size()) {
      client_.plugin.when_ready(outputs[i], runtime::begin_on_device(results[i]->device(), launch));
    }
    // A GPU adds in any order in some kernels, so replicas that do the same work may still round differently.
    if (replicas > 1 && ++runs_ % runtime::calls_between_refreshes == 0) {
      for (const runtime::Update& update : options_.updates) {
        for (std::size_t r = 1; r < replicas; ++r)
          results[r * result_types_.size() + update.result] = results[update.result];
      }
    }
  }

  std::string describe() const override { return text(); }

 private:
  std::size_t input_of(std::size_t parameter) const {
    return std::ranges::lower_bound(inputs_, parameter) - inputs_.begin();
  }

  std::string text() const {
    ir::Builder builder;
    ir::Values arguments;
    for (const Type& type : program_->parameter_types()) {
      const bool is_needed = std::ranges::binary_search(inputs_, arguments.size());
      arguments.push_back(is_needed ? builder.parameter(type) : builder.add(ir::constant(0, type.dtype, type.shape)));
    }
    const bool is_cpu = client_.plugin.platform() == "xla_cpu";
    std::vector<runtime::Update> updates = options_.updates;
    for (runtime::Update& update : updates) update.parameter = input_of(update.parameter);
    return stablehlo::to_module(*builder.finish(builder.splice(*program_, arguments)),
                                {.replicas = static_cast<int>(options_.devices.size()),
                                 .updates = std::move(updates),
                                 .has_matrix_units = !is_cpu,
                                 .is_cpu = is_cpu,
                                 .precision = options_.precision});
  }

  Client& client_;
  ir::ProgramPtr program_;
  runtime::CompileOptions options_;
  std::vector<Type> result_types_;
  /// The parameters that the module has.
  std::vector<std::size_t> inputs_;
  PJRT_LoadedExecutable* handle_ = nullptr;
  mutable std::atomic<std::uint64_t> runs_ = 0;
};

using ExecutablePtr = std::shared_ptr<const runtime::Executable>;

/// Runs the program with folded scales if its last argument says that the weights allow it, as nearly all do.
class FoldedIfPossible final : public runtime::Executable {
 public:
  FoldedIfPossible(ExecutablePtr folded, std::function<ExecutablePtr()> compile_unfolded)
      : folded_(std::move(folded)), unfolded_(std::async(std::launch::deferred, std::move(compile_unfolded))) {}

  void run(runtime::Buffers arguments, runtime::BufferResults results, runtime::Donor* donor) const override {
    // The answer is fetched once for each version of the weights.
    Buffer* can_fold = arguments.back();
    can_fold->keep_copies();
    std::vector<Ref<Buffer>> copies;
    runtime::gather_on(Device(), {&can_fold, 1}, copies);
    const bool folds = *static_cast<const bool*>(runtime::host_backend().read(*can_fold).get());
    (folds ? folded_ : unfolded_.get())->run(arguments.first(arguments.size() - 1), results, donor);
  }

  std::string describe() const override { return folded_->describe(); }

 private:
  ExecutablePtr folded_;
  std::shared_future<ExecutablePtr> unfolded_;
};

}  // namespace

std::shared_ptr<const runtime::Executable> make_executable(Client& client, const ir::ProgramPtr& program,
                                                           const runtime::CompileOptions& options) {
  // Replicas would each need the prepared weights, and seldom run a program that only reads its weights.
  const std::vector<bool> stable = options.devices.size() == 1 ? options.stable : std::vector<bool>();
  const auto compile = [&client, stable, options](const ir::ProgramPtr& formed) {
    const auto split = split_off_filters_and_vectors(formed, stable);
    return with_preparation(std::make_shared<Executable>(client, split.main, options), split, options.devices.front());
  };
  const stablehlo::FoldedScales forms = stablehlo::fold_scales(*program, stable);
  if (!forms.folded) return compile(forms.unfolded);
  const auto is_answer = [&](const ir::Instruction& user, std::size_t) {
    return &user == &forms.can_fold->instructions().back();
  };
  const runtime::SplitProgram test = runtime::split_off_preparation(forms.can_fold, stable, is_answer);
  return with_preparation(
      std::make_shared<FoldedIfPossible>(compile(forms.folded), [=] { return compile(forms.unfolded); }), test,
      options.devices.front());
}

}  // namespace plait::pjrt
