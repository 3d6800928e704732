// Plait as a guest in someone else's process.

#include <gtest/gtest.h>
#include <plait/plait.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include <barrier>
#include <cfenv>
#include <cstdlib>
#include <filesystem>
#include <locale>
#include <map>
#include <thread>

#include "base/allowance.h"
#include "expectations.h"
#include "ir/parse.h"
#include "new_process.h"
#include "scratch_folder.h"
#include "together.h"

namespace plait {
namespace {

/// Expects `work` to raise a measure of memory by less than so many kilobytes.
void expect_growth_below(int kilobytes, const std::string& measure, const std::function<void()>& work) {
  // How much of the libraries' code comes in with a first use depends on the page cache.
  const auto kilobytes_now = [&] { return std::stoi(status(measure)) - std::stoi(status("RssFile")); };
  const int before = kilobytes_now();
  work();
  if (freed_memory_is_reused) {
    EXPECT_LT(kilobytes_now() - before, kilobytes);
  }
}

/// Whether there comes a tenth of a second through which every other thread sleeps.
bool others_fall_asleep() {
  std::string last;
  for (int look = 0; look < 300; ++look) {
    std::string now;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      if (task.path().filename() == std::to_string(gettid())) continue;
      now += status("State", task) + status("voluntary_ctxt_switches", task);
    }
    if (now == last && now.find("running") == std::string::npos) return true;
    last = now;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return false;
}

/// Work that is split over the pool, and whose result is `size` cubed.
Tensor parallel_work(int size) { return sum(matmul(ones({size, size}), ones({size, size}))); }

TEST(Process, ManyCallersShareOnePoolThatSleeps) {
  in_new_process([] {
    const auto work = jit([](Tensor x) { return sum(matmul(x, x)); });
    const Tensor x = ones({256, 256});
    // A caller is one of the four, so the pool starts three threads. The rest are this one, the callers, and at most
    // one that gives memory back.
    std::barrier all_called(256, []() noexcept {
      EXPECT_EQ(threads_named("plait-pool").size(), 3);
      EXPECT_LE(std::stoi(status("Threads")), 3 + 1 + 256 + 1);
    });
    together(256, [&](int thread) {
      EXPECT_EQ((thread % 2 == 0 ? work(x) : parallel_work(256)).item<int>(), 256 * 256 * 256);
      all_called.arrive_and_wait();
    });
    EXPECT_TRUE(others_fall_asleep());
  });
}

TEST(Process, MemoryLevelsOffAsFunctionsComeAndGo) {
  in_new_process([] {
    const auto make_call_and_drop = [](int first, int last) {
      for (int i = first; i < last; ++i) {
        // Every fourth is a new program with code of its own.
        const int size = 1 + i / 4;
        const Tensor x = tensor(std::vector<int>(size, 1));
        ASSERT_EQ(jit([&](Tensor y) { return y * size; })(x).to_vector<int>().back(), size);
      }
    };
    make_call_and_drop(0, 6'000);
    expect_growth_below(3'000, "VmRSS", [&] { make_call_and_drop(6'000, 10'000); });
  });
}

TEST(Process, InferenceNeedsNoGuard) {
  in_new_process([] {
    const Variable weight(eye(16));
    const auto layer = [&](const Tensor& x) { return maximum(matmul(x, weight.value()), 0); };
    const auto compiled = jit(layer);
    Tensor x = ones({1, 16});
    const auto infer = [&](int calls) {
      for (int i = 0; i < calls; ++i) x = layer(compiled(x));
    };
    infer(1'000);
    expect_growth_below(500, "VmRSS", [&] { infer(100'000); });
    EXPECT_TRUE(is_same(x, ones({1, 16})));
  });
}

TEST(Process, AForkedChildComputes) {
  in_new_process([] {
    const auto warm = jit(&parallel_work);
    EXPECT_EQ(warm(256).item<int>(), 256 * 256 * 256);
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);  // Turns a hang into a failure.
      const Tensor total = warm(256) + parallel_work(256) + jit(&parallel_work)(128);
      _exit(total.item<int>() == 2 * 256 * 256 * 256 + 128 * 128 * 128 ? 0 : 1);
    }
    int outcome = -1;
    waitpid(child, &outcome, 0);
    EXPECT_EQ(outcome, 0);
    EXPECT_EQ(warm(256).item<int>(), 256 * 256 * 256);
  });
}

/// Made before anything of Plait's, and so destroyed after all of it.
struct LastWords {
  std::function<void()> say = [] {};
  ~LastWords() { say(); }
} last_words;

TEST(Process, ExitsCleanlyWithStaticTensorsAndFunctions) {
  in_new_process([] {
    static const Variable total(parallel_work(256));
    static const auto twice = jit([] { return total.value() * 2; });
    static const Tensor kept = twice();
    last_words.say = [f = jit([](Tensor x) { return x / 2; }), x = kept] {
      if ((f(x) - parallel_work(256)).item<int>() != 0) _exit(1);
    };
  });
}

TEST(Process, TheFloatingPointModeIsUntouchedAndIgnored) {
  in_new_process([] {
    const auto body = [](Tensor x) { return concat({x / 3, x * 0.1, (x - x) / 0, matmul(x, x)}); };
    const Tensor x = tensor(std::vector<float>(256 * 256, 1.1F), {256, 256});
    std::fesetround(FE_TOWARDZERO);
    feenableexcept(FE_INVALID | FE_DIVBYZERO);
    const Tensor eager = body(x), compiled = jit(body)(x);
    const std::string program = jit(body).program(x);
    EXPECT_EQ(std::fegetround(), FE_TOWARDZERO);
    EXPECT_EQ(fegetexcept(), FE_INVALID | FE_DIVBYZERO);
    volatile float one = 1;
    EXPECT_LT(one / 3 * 3, 1) << "the caller's own arithmetic no longer rounds toward zero";

    std::fesetenv(FE_DFL_ENV);
    EXPECT_TRUE(is_same(bitcast(eager, i32), bitcast(body(x), i32)));
    EXPECT_TRUE(is_same(bitcast(compiled, i32), bitcast(jit(body)(x), i32)));
    EXPECT_EQ(program, jit(body).program(x));
  });
}

void expect_untouched_and_ignored(const std::locale& locale) {
  const auto body = [](Tensor x) { return x * 1234.5; };
  const Tensor x = ones({12345});
  const std::string plain = jit(body).program(x);
  std::locale::global(locale);
  EXPECT_EQ(jit(body).program(x), plain);
  EXPECT_EQ(to_string(*ir::parse(plain)), plain);
  EXPECT_EQ(to_string(jit(body)(tensor({1.0}))), "f32[1] [1234.5]");
  EXPECT_EQ(jit(body)(x).to_vector<float>().back(), 1234.5);
  EXPECT_EQ(std::locale::global(std::locale::classic()), locale);
}

TEST(Process, ACppLocaleIsUntouchedAndIgnored) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  in_new_process([] { expect_untouched_and_ignored({std::locale::classic(), new DecimalComma}); });
}

TEST(Process, ASystemLocaleIsUntouchedAndIgnored) {
  if (!std::filesystem::exists("/usr/share/i18n/locales/de_DE")) GTEST_SKIP() << "the system has no German locale";
  in_new_process([] {
    const ScratchFolder folder;
    const std::string command = "localedef -i de_DE -f ISO-8859-1 " + folder.path("de_DE");
    ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
    setenv("LOCPATH", folder.path().c_str(), 1);
    expect_untouched_and_ignored(std::locale("de_DE"));
  });
}

TEST(Process, BytesScaleToFloats) {
  const auto scale = [](Tensor image) { return image * (1 / 255.0); };
  const Tensor image = tensor({0, 51, 255}, u8);
  EXPECT_TRUE(is_close(scale(image), tensor({0.0, 0.2, 1.0}), 1e-7));
  EXPECT_TRUE(is_close(jit(scale)(image), tensor({0.0, 0.2, 1.0}), 1e-7));
}

TEST(Process, GoesOnAfterAShapeThatIsTooLarge) {
  struct sysinfo machine = {};
  sysinfo(&machine);
  const auto too_many = static_cast<std::int64_t>(2 * (machine.totalram + machine.totalswap) * machine.mem_unit);
  const auto table = [](Tensor x) { return expand_dims(x, 1) + x; };
  const Tensor line = ones({1 << 23});
  EXPECT_REFUSED(zeros({1LL << 32, 1LL << 32}), "overflow");
  EXPECT_REFUSED(make_tensor({u8, {too_many}}, [](void*) {}), "memory");
  EXPECT_REFUSED(table(line), "memory");
  EXPECT_REFUSED(jit(table)(line), "memory");
  EXPECT_TRUE(is_same(jit(table)(ones({2})), full({2, 2}, 2.0)));
}

TEST(Process, KeepsToTheTightestLimitsOfItsControlGroups) {
  const auto limits_in = [](const std::string& memberships, const std::map<std::string, std::string>& files) {
    const ScratchFolder root;
    const auto put = [&](const std::string& name, const std::string& contents) {
      std::filesystem::create_directories(std::filesystem::path(root.path(name)).parent_path());
      root.write(name, contents + "\n");
    };
    put("proc/self/cgroup", memberships);
    for (const auto& [name, contents] : files) put("sys/fs/cgroup/" + name, contents);
    const detail::GroupLimits limits = detail::read_group_limits(root.path());
    return std::vector{limits.bytes, limits.cores};
  };
  using Limits = std::vector<std::int64_t>;
  EXPECT_EQ(limits_in("0::/", {{"memory.max", "max"}, {"cpu.max", "max 100000"}}), Limits(2, INT64_MAX));
  EXPECT_EQ(limits_in("0::/", {{"memory.max", "4096"}, {"cpu.max", "150000 100000"}}), Limits({4096, 2}));
  EXPECT_EQ(limits_in("0::/jobs/a:1", {{"jobs/memory.max", "4096"},
                                       {"jobs/a:1/memory.max", "8192"},
                                       {"jobs/a:1/cpu.max", "300000 100000"},
                                       {"jobs/b/memory.max", "1024"}}),
            Limits({4096, 3}));
  EXPECT_EQ(
      limits_in("4:memory:/unmounted\n1:cpu,cpuacct:/job\n0::/", {{"memory/memory.limit_in_bytes", "4096"},
                                                                  {"cpu,cpuacct/cpu.cfs_quota_us", "-1"},
                                                                  {"cpu,cpuacct/job/cpu.cfs_quota_us", "50000"},
                                                                  {"cpu,cpuacct/job/cpu.cfs_period_us", "100000"}}),
      Limits({4096, 1}));

  const auto over = static_cast<std::int64_t>(detail::usable_memory()) + 1;
  EXPECT_LE(over - 1, detail::read_group_limits().bytes);
  EXPECT_REFUSED(make_tensor({u8, {over}}, [](void*) {}), "out of memory", std::to_string(over - 1));
}

TEST(Process, EmptyTensorsAndScalarsWork) {
  const auto body = [](Tensor x) { return std::pair(exp(x) + 1, sum(x * 2)); };
  for (const Shape& shape : {Shape{}, Shape{0}, Shape{3, 0, 2}, Shape{1LL << 40, 0}}) {
    for (const auto& [each, total] : {body(zeros(shape)), jit(body)(zeros(shape))}) {
      EXPECT_TRUE(is_same(each, full(shape, 2.0)));
      EXPECT_TRUE(is_same(total, tensor(0.0)));
    }
  }
  EXPECT_TRUE(is_same(matmul(zeros({2, 0}), zeros({0, 3})), zeros({2, 3})));
}

TEST(Process, ThinShapesTakeMemoryForTheirElements) {
  in_new_process([] {
    const auto body = [](Tensor x) {
      return sum(matmul(x, matrix_transpose(x)), 2, keepdims) + conv(x, ones({1, 1, 1}));
    };
    const auto expect_right = [&](std::int64_t rows) {
      const Tensor x = ones({rows, 2, 1});
      EXPECT_TRUE(is_same(body(x), x * 3));
      EXPECT_TRUE(is_same(jit(body)(x), x * 3));
    };
    expect_right(1'000);
    // Each value takes 800 KB, and would take 16 times that if its last axis were padded to a vector.
    expect_growth_below(20'000, "VmHWM", [&] { expect_right(100'000); });
  });
}

TEST(Process, AChainOfAHundredThousandOpsNeedsNoDeepStack) {
  const auto chain = [](Tensor x, Tensor one) {
    for (int i = 0; i < 50'000; ++i) x = x * one + one;
    return x;
  };
  const Tensor zero = tensor(0.0), one = tensor(1.0);
  EXPECT_EQ(chain(zero, one).item<float>(), 50'000);
  EXPECT_EQ(jit(chain)(zero, one).item<float>(), 50'000);
  EXPECT_EQ(grad(chain)(zero, one).item<float>(), 1);
}

}  // namespace
}  // namespace plait
