// Prints and callbacks.

#include "scratch_folder.h"
#include "support.h"

namespace plait {
namespace {

ON_EACH_BACK_END(HostEffects);

TEST_P(HostEffects, HappenInOrderInEveryCall) {
  const auto f = [](Tensor x) {
    debug_print("x is ", x);
    debug_print("x is ", x);
    const Tensor total = scan([](Tensor n, Tensor row) { return debug_print(n, " {} ", row), n + row; }, 0, x);
    cond(total > 2, [] { debug_print("large"); }, [] { debug_print("small"); });
    check(total < 5, "too large");
    debug_print("done");
  };
  const auto compiled = jit(f);
  const std::string expected = "x is i32[2] [1, 2]\nx is i32[2] [1, 2]\n0 {} 1\n1 {} 2\nlarge\ndone\n";
  EXPECT_EQ(output_of([&] { f(on({1, 2})); }), expected);
  EXPECT_EQ(output_of([&] { compiled(on({1, 2})), compiled(on({1, 2})); }), expected + expected);
  EXPECT_TRUE(output_of([&] { compiled(on({1, 9})); }).ends_with("1 {} 9\nlarge\nerror: too large"));
}

TEST_P(HostEffects, HappenOnceForEachTestAndStepOfALoop) {
  const auto f = [](Tensor start) {
    return while_loop([](Tensor n) { return check(n < 9, "late"), debug_print("test ", n), n < 2; },
                      [](Tensor n) { return debug_print("step ", n), n + 1; }, start);
  };
  EXPECT_EQ(output_of([&] { jit(f)(on(0)); }), "test 0\nstep 0\ntest 1\nstep 1\ntest 2\n");
  EXPECT_EQ(output_of([&] { jit(vmap(f))(on({1, 2})); }), "test 1\nstep 1\ntest 2\ntest 2\n");
}

TEST_P(HostEffects, MayReadVariablesButNotAssignThem) {
  const Variable count(on(0));
  int seen = -1;
  const auto step = jit([&](bool assigns, Tensor x) {
    count.assign(count.value() + x);
    host_callback("watch",
                  [&, assigns] { assigns ? count.assign(tensor(7)) : void(seen = count.value().item<int>()); });
  });
  step(false, on(1)), step(false, on(1));
  EXPECT_EQ(seen, 1);
  EXPECT_REFUSED(step(true, on(1)), "watch", "cannot assign");
  EXPECT_EQ(count.value().item<int>(), 2);
}

TEST_P(HostEffects, AreNotRepeatedByDerivatives) {
  const auto noisy = jit([](Tensor x) { return debug_print("at ", x), x * x; });
  const auto f = [&](Tensor x) {
    x = remat(noisy)(x);
    x = cond(x > 0, noisy, noisy, x);
    return scan(noisy, x, 2);
  };
  const std::string expected = "at -1\nat 1\nat 1\nat 1\n";
  EXPECT_EQ(output_of([&] { f(on(-1.0)); }), expected);
  EXPECT_EQ(output_of([&] { EXPECT_EQ(grad(f)(on(-1.0)).item<float>(), -16); }), expected);
  EXPECT_EQ(output_of([&] { jit(grad(grad(f)))(on(-1.0)); }), expected);
  EXPECT_EQ(output_of([&] { jit(jacfwd(jit(f)))(on(-1.0)); }), expected);

  const auto watched = custom_op("watched", [](Tensor x) { return x; }).with_vjp([](Tensor, Tensor, Tensor dy) {
    return debug_print("cotangent ", dy), dy;
  });
  EXPECT_EQ(output_of([&] { jit(grad([&](Tensor x) { return 3 * watched(x); }))(on(1.0)); }), "cotangent 3\n");
}

TEST_P(HostEffects, HappenForEachExampleThatReachesThem) {
  const auto f = jit(vmap([](Tensor x) {
    debug_print("all");
    cond(x > 0, [&] { debug_print("positive ", x); }, [] {});
  }));
  EXPECT_EQ(output_of([&] { f(on({1, -2, 3})); }), "all\nall\nall\npositive 1\npositive 3\n");
}

TEST_P(HostEffects, HappenOnEachReplicaOrOnceForAWholeBatch) {
  for (const Replicas& group : groups()) {
    const auto f = jit([] {
      debug_print(replica_id());
      const Tensor count = all_sum(tensor(1));
      cond(replica_id() == 0, [&] { debug_print("of ", count, ", says ", replica_id()); }, [] {});
    });
    std::string expected;
    for (int replica = 0; replica < group.size(); ++replica) expected += detail::text(replica, "\n");
    EXPECT_EQ(output_of([&] { group.run(f); }), detail::text(expected, "of ", group.size(), ", says 0\n"));

    int calls = 0;
    const auto step = jit([&](Tensor x) {
      debug_print(x * 2);
      return x + host_callback("count", tensor(0), [&](Tensor all_rows) { return sum(all_rows) * ++calls; }, x);
    });
    const Tensor x = tensor({1, 2, 3, 4, 5});
    EXPECT_EQ(output_of([&] { EXPECT_TRUE(is_same(data_parallel(step, group)(x), x + 15)); }),
              "i32[5] [2, 4, 6, 8, 10]\n");
  }
}

TEST_P(HostEffects, CallBackAsWritten) {
  int counter = 0;
  std::vector<Tensor> kept;
  const auto next = [&](const Tensor& x) {
    return host_callback("next", x, [&](Tensor y, int step) { return kept.emplace_back(y) + (counter += step); }, x, 1);
  };
  const auto f = jit([&](Tensor x) {
    next(x);
    const Tensor first = next(x), second = next(x);
    return stack({first, second, scan(next, x, 2)});
  });
  EXPECT_TRUE(is_same(f(on(100)), tensor({102, 103, 109})));
  EXPECT_TRUE(is_same(f(on(100)), tensor({107, 108, 119})));
  EXPECT_TRUE(is_same(next(on(0)), tensor(11)));
  EXPECT_TRUE(is_same(stack(kept), tensor({100, 100, 100, 100, 104, 100, 100, 100, 100, 109, 0})));
}

TEST_P(HostEffects, ThatThrowCommitNothing) {
  const Variable total(on(1));
  const auto step = jit([&](Tensor x) {
    total.assign(total.value() + x);
    host_callback("limit", [](Tensor n) { n.item<int>() > 5 ? throw std::range_error("large") : 0; }, total.value());
  });
  step(on(2));
  EXPECT_THROW(step(on(9)), std::range_error);
  EXPECT_EQ(total.value().item<int>(), 3);
  EXPECT_REFUSED(jit([](Tensor x) { return host_callback("acme.wrong", x, [] { return zeros({3}); }); })(on(1)),
                 "acme.wrong", "i32[]", "f32[3]");
}

TEST_P(HostEffects, GiveConstantsToGradients) {
  int calls = 0;
  const auto read = [&](const Tensor& x) {
    return host_callback("acme.read", x, [&](Tensor y) { return y + ++calls; }, x);
  };
  const auto f = jit([&](Tensor x) { return x * read(stop_gradient(x)); });
  EXPECT_EQ(grad(f)(on(10.0)).item<float>(), 11);
  EXPECT_EQ(jit(grad(f))(on(10.0)).item<float>(), 12);
  EXPECT_REFUSED(jit(grad(read))(on(1.0)), "acme.read", "no derivative", "stop_gradient");
  EXPECT_REFUSED(jit(grad([&](Tensor x) { return scan(f, x, 2); }))(on(1.0)), "acme.read", "again");
}

TEST(HostEffect, IsRefusedByNameWhereItCannotRun) {
  const ScratchFolder folder;
  const auto f = jit([](Tensor x) { return scan([](Tensor y) { return host_callback("acme.log", [] {}), y; }, x, 2); });
  EXPECT_REFUSED(save_function(folder.path("f.plait"), {Signature(f, ones({2}))}), "acme.log", "a saved file");
  EXPECT_REFUSED(f.stablehlo(ones({2})), "acme.log", "StableHLO");

  const auto printing = jit([](Tensor x) { return debug_print("x is ", x), x; });
  EXPECT_REFUSED(printing.stablehlo(tensor(1)), "debug_print", "StableHLO");
  save_function(folder.path("f.plait"), {Signature(printing, tensor(1))});
  EXPECT_EQ(output_of([&] { SavedFunction(folder.path("f.plait"))({tensor(4)}); }), "x is 4\n");
}

}  // namespace
}  // namespace plait
