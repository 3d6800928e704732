// Estimates how a workload would scale to more cores than this machine has. For each number of cores, a new process
// plans the workload for a pool of that size, runs every task on one thread to time it, and replays those times on the
// model in `schedule.h`. That shows serial steps, uneven splits, repeated work and the cost of barriers. It cannot show
// cores competing for memory, a shared cache or power.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "../models.h"
#include "schedule.h"

namespace plait::bench {
namespace {

using Call = std::function<void()>;

/// The first few calls would trace again, which later ones seldom do.
JitOptions warm() { return {.recheck_captures = false}; }

template <class Model>
Call inference(const Model& model, const Shape& shape) {
  return [forward = jit(warm(), [model](Tensor x) { return model(x, nn::infer); }), x = floats(shape)] {
    (void)forward(x);
  };
}

template <class Model>
Call training(const Model& model, const nn::Optimizer& optimizer, const Shape& shape) {
  const auto step = jit(warm(), [model, optimizer](Tensor x, Tensor labels) {
    optimizer.update(model, grad(model, [&] { return nn::cross_entropy(model(x, nn::train), labels); }));
  });
  return [step, x = floats(shape), labels = random::integers(Generator(3), {shape[0]}, 0, 256)] { step(x, labels); };
}

Call on_long_sequences(const auto& function, int batch) {
  return
      [compiled = jit(warm(), function), qkv = std::vector(3, floats({batch, 12, 4096, 64}))] { (void)compiled(qkv); };
}

Tensor attend(const std::vector<Tensor>& qkv) { return nn::attention(qkv[0], qkv[1], qkv[2], {.causal = true}); }

struct Workload {
  int usual_batch;
  Call (*make)(int batch);
};

const std::map<std::string, Workload>& workloads() {
  static const std::map<std::string, Workload> all = {
      {"tower/8-6x64", {256, [](int n) { return inference(Tower(8, 6, 64, Generator(0)), {n, 8, 8, 17}); }}},
      {"tower/19-10x128", {256, [](int n) { return inference(Tower(19, 10, 128, Generator(0)), {n, 19, 19, 17}); }}},
      {"resnet50/infer", {64, [](int n) { return inference(ResNet50(Generator(0)), {n, 224, 224, 3}); }}},
      {"resnet50/train",
       {64,
        [](int n) {
          const ResNet50 model(Generator(0));
          return training(model, nn::Sgd(model, 1e-3, {.momentum = 0.9}), {n, 224, 224, 3});
        }}},
      {"encoder/infer", {256, [](int n) { return inference(Encoder(Generator(0)), {n, 64, 256}); }}},
      {"encoder/train",
       {256,
        [](int n) {
          const Encoder model(Generator(0));
          return training(model, nn::AdamW(model), {n, 64, 256});
        }}},
      {"attention/forward", {1, [](int n) { return on_long_sequences(attend, n); }}},
      {"attention/gradient", {1, [](int n) {
                                const auto loss = [](const std::vector<Tensor>& qkv) {
                                  return sum(square(attend(qkv)));
                                };
                                return on_long_sequences(grad(loss), n);
                              }}}};
  return all;
}

struct Options {
  std::string workload;
  int batch = 0, calls = 3, steps = 0;
  PoolCosts costs;
};

struct Recording {
  std::vector<Step> steps;
  /// When the tasks of each began, as the profiler counts.
  std::vector<std::int64_t> starts;
};

Recording record(const Call& call) {
  Recording recording;
  std::int64_t last = detail::nanoseconds_now();
  const auto lap = [&] {
    const std::int64_t before = std::exchange(last, detail::nanoseconds_now());
    return 1e-9 * static_cast<double>(last - before);
  };
  const auto run_in_turn = [&](int count, detail::FunctionRef<void(int)> task) {
    Step& step = recording.steps.emplace_back(Step{lap(), std::vector<double>(count)});
    recording.starts.push_back(last);
    lap();
    for (int i = 0; i < count; ++i) task(i), step.tasks[i] = lap();
  };
  const detail::TaskRunner runner = run_in_turn;
  detail::divert_tasks(&runner);
  call();
  run_in_turn(0, [](int) {});
  detail::divert_tasks(nullptr);
  return recording;
}

/// Each time is the least of several calls, which leaves preemption out.
std::vector<Step> measure(const Call& call, int calls) {
  call();
  std::vector<Step> least = record(call).steps;
  for (int i = 1; i < calls; ++i) {
    const std::vector<Step> again = record(call).steps;
    const auto count = [](const Step& step) { return step.tasks.size(); };
    if (!std::ranges::equal(least, again, {}, count, count)) fail("two calls ran different tasks");
    for (std::size_t s = 0; s < least.size(); ++s) {
      least[s].serial = std::min(least[s].serial, again[s].serial);
      std::ranges::transform(least[s].tasks, again[s].tasks, least[s].tasks.begin(), std::ranges::min);
    }
  }
  return least;
}

double work_of(const Step& step) { return std::reduce(step.tasks.begin(), step.tasks.end(), step.serial); }

/// Prints the kernels in which cores are idle for longest. Serial work counts toward the parallel kernel after it.
void print_idlest(const Call& call, const std::vector<Step>& steps, const std::vector<double>& times, int cores,
                  int count) {
  Profiler profiler;
  const std::vector<std::int64_t> starts = record(call).starts;
  const Profile profile = profiler.stop();
  std::multimap<double, std::string, std::greater<>> lines;
  for (std::size_t s = 0; s < steps.size(); ++s) {
    const auto event = std::ranges::find_if(profile.events, [&](const Profile::Event& e) {
      return profile.rows[e.row].activity == Activity::kernel && e.start + e.duration >= starts[s];
    });
    const double idle = times[s] - work_of(steps[s]) / cores;
    lines.emplace(idle,
                  detail::text(std::llround(1e6 * times[s]), " us, ", std::llround(1e6 * idle), " idle, ",
                               std::llround(1e6 * steps[s].serial), " serial, ", steps[s].tasks.size(),
                               " tasks: ", event != profile.events.end() ? profile.rows[event->row].name : "the end"));
  }
  for (auto line = lines.begin(); line != lines.end() && count-- > 0; ++line) std::cerr << "  " << line->second << '\n';
}

/// Prints the result and returns the time of a call. `alone` is that of the plan for one thread.
double simulate(const Options& options, int cores, std::optional<double> alone) {
  setenv("PLAIT_THREADS", std::to_string(cores).c_str(), 1);
  const Workload& workload = workloads().at(options.workload);
  const int batch = options.batch > 0 ? options.batch : workload.usual_batch;
  const Call call = workload.make(batch);
  const std::vector<Step> steps = measure(call, options.calls);
  SimulatedPool pool(cores, options.costs);
  std::vector<double> times;
  double work = 0;
  for (const Step& step : steps) times.push_back(pool.run(step)), work += work_of(step);
  const double seconds = std::reduce(times.begin(), times.end());
  const nlohmann::ordered_json result = {{"case", detail::text(options.workload, "/b", batch)},
                                         {"cores", cores},
                                         {"barriers", steps.size() - 1},
                                         {"work_seconds", work},
                                         {"seconds", seconds},
                                         {"efficiency", alone.value_or(seconds) / (cores * seconds)}};
  std::cout << result << '\n' << std::flush;
  if (options.steps > 0 && cores > 1) print_idlest(call, steps, times, cores, options.steps);
  return seconds;
}

/// A process has one size of pool for good.
double in_new_process(const std::function<double()>& work) {
  static auto* const result =
      static_cast<double*>(mmap(nullptr, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const pid_t child = result != MAP_FAILED ? fork() : -1;
  if (child == 0) {
    *result = work();
    std::exit(0);
  }
  if (int status = 0; child < 0 || waitpid(child, &status, 0) != child || status != 0) fail("a measurement failed");
  return *result;
}

}  // namespace
}  // namespace plait::bench

int main(int argc, char** argv) try {
  using namespace plait::bench;
  Options options;
  std::vector<std::string> names;
  std::vector<int> sizes = {16, 64};
  CLI::App app("Simulates workloads on many cores from task times measured here, and prints a JSON line for each.");
  app.option_defaults()->always_capture_default();
  app.add_option("WORKLOAD", names)->required()->check(CLI::IsMember(&workloads()));
  app.add_option("--cores", sizes, "Sizes of pool")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(2, 1024));
  app.add_option("--batch", options.batch, "In place of the workload's own")->check(CLI::PositiveNumber);
  app.add_option("--calls", options.calls, "How often each task is timed")->check(CLI::PositiveNumber);
  app.add_option("--handover", options.costs.handover, "Seconds for each offer, join or theft")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--wake", options.costs.wake, "Seconds to wake a worker")->check(CLI::NonNegativeNumber);
  app.add_option("--steps", options.steps, "List so many of the steps in which cores are idle for longest");
  CLI11_PARSE(app, argc, argv);

  for (const std::string& name : names) {
    options.workload = name;
    const double alone = in_new_process([&] { return simulate(options, 1, std::nullopt); });
    for (const int cores : sizes) in_new_process([&] { return simulate(options, cores, alone); });
  }
} catch (const std::exception& error) {
  std::cerr << "plait-replay: " << error.what() << '\n';
  return 1;
}
