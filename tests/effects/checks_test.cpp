#include "scratch_folder.h"
#include "support.h"
#include "thread_ranks.h"

namespace plait {
namespace {

ON_EACH_BACK_END(Checks);

Tensor checked_log(const Tensor& x) {
  check(x > 0, "log of ", x);
  return log(x);
}

TEST_P(Checks, ShowTheFirstElementThatFails) {
  const auto compiled = jit([](Tensor x) { return checked_log(x); });
  EXPECT_TRUE(is_close(compiled(on({1.0, 1.0, 1.0})), zeros({3})));
  EXPECT_REFUSED(compiled(on({1.0, -2.5, -3.0})), "log of -2.5");
  EXPECT_REFUSED(checked_log(on({1.0, -2.5, -3.0})), "log of -2.5");

  const auto rows =
      jit([](Tensor p, Tensor step) { check(sum(p, 1) == 1, "step ", step, ": ", p, " of ", 2, " rows"); });
  EXPECT_REFUSED(rows(tensor({{0.5, 0.5}, {0.5, 0.25}}).to(all[0]), 7), "step 7: f32[2] [0.5, 0.25] of 2 rows");
  EXPECT_REFUSED(jit([](Tensor x) { check(plait::all(x > 0), "x is ", x); })(on({1, -2})), "x is i32[2] [1, -2]");
}

TEST_P(Checks, KeepTheirTextAsText) {
  const std::string text = "{} {{ } \"quoted\" \\n # %1\nreturn";
  EXPECT_EQ(output_of([&] { jit([&](Tensor x) { check(x > 0, text, x, text); })(on(-1)); }),
            "error: " + text + "-1" + text);
}

TEST_P(Checks, RefuseWhatTheyCannotShow) {
  EXPECT_REFUSED(check(on(1.0), "m"), "check", "boolean", "f32[]");
  EXPECT_REFUSED(check(on({1, 2}) < 0, "m", on({1, 2, 3})), "check", "i32[3]", "[2]");
}

TEST_P(Checks, FailInOrderEvenIfNothingUsesThem) {
  const auto f = jit([](Tensor x) {
    check(x != 1, "first");
    check(x > 1, "second");
  });
  EXPECT_REFUSED(f(on(1)), "first");
  EXPECT_REFUSED(f(on(0)), "second");
  f(on(2));
}

TEST_P(Checks, ThatFailCommitNothing) {
  const Variable total(on({1.0, 1.0})), table(on({1, 2, 3})), cache(on({1, 2, 3}));
  const auto step = jit([&](Tensor x, Tensor i) {
    total.assign(total.value() + x);
    table.assign(scatter(table.value(), {i}, 9));
    cache.assign(index_update(cache.value(), {dynamic_slice(i, 1)}, 9));
    check(total.value() < 10, "too much");
  });
  for (int round = 1; round < 4; ++round) {
    step(on(1.0), 0);
    EXPECT_REFUSED(step(on(100.0), 1), "too much");
    EXPECT_REFUSED(step(on(1.0), 3), "scatter", "index 3");
    EXPECT_TRUE(is_same(total.value(), full({2}, 1.0 + round)));
    EXPECT_TRUE(is_same(table.value(), tensor({9, 2, 3})));
    EXPECT_TRUE(is_same(cache.value(), tensor({9, 2, 3})));
  }
}

TEST_P(Checks, RunOnlyInTheBranchThatIsTaken) {
  const auto f = [](Tensor x) {
    return cond(x > -5, [&] { return checked_log(x); }, [&] { return checked_log(-x - 7); });
  };
  const auto compiled = jit(f);
  EXPECT_TRUE(is_close(compiled(on(1.0)), tensor(0.0)));
  EXPECT_TRUE(is_close(compiled(on(-8.0)), tensor(0.0)));
  EXPECT_REFUSED(compiled(on(-2.0)), "log of -2");
  EXPECT_REFUSED(compiled(on(-6.0)), "log of -1");

  const auto mapped = jit(vmap(f));
  EXPECT_TRUE(is_close(mapped(on({1.0, -8.0})), zeros({2})));
  EXPECT_TRUE(is_close(vmap(f)(on({1.0, -8.0})), zeros({2})));
  EXPECT_TRUE(is_close(grad([&](Tensor x) { return sum(mapped(x)); })(on({1.0, -8.0})), tensor({1.0, -1.0})));
  EXPECT_REFUSED(mapped(on({1.0, -6.0})), "log of -1");
}

TEST_P(Checks, AreMaskedAtAnyDepthAndInRules) {
  const Tensor table = tensor({1.0, 2.0, 3.0});
  const auto scaled = custom_op("scaled", [](Tensor x, Tensor, Tensor) {
                        return x;
                      }).with_vjp([](Tensor, Tensor i, Tensor t, Tensor, Tensor dy) {
    return std::tuple(dy * t[i], Tensor(), Tensor());
  });
  const auto lookup = jit([&](Tensor x, Tensor i) {
    return scan([&](Tensor total) { return total + scaled(x, i, table) + table[i]; }, zeros({}), 2);
  });
  const auto f = vmap([&](Tensor x, Tensor i) { return cond(i < 3, [&] { return lookup(x, i); }, [&] { return x; }); });
  const auto slopes = jit(grad([&](Tensor x, Tensor i) { return sum(f(x, i)); }));
  EXPECT_TRUE(is_close(slopes(on({0.0, 0.0}), on({2, 50})), tensor({6.0, 1.0})));
  EXPECT_REFUSED(slopes(on({0.0, 0.0}), on({-9, 50})), "index -9");
}

TEST_P(Checks, ReportTheFirstStepOfALoopThatFails) {
  const auto f = jit([](Tensor rows) {
    return scan([](Tensor total, Tensor row) { return std::pair(total + checked_log(row), row); }, 0.0, rows);
  });
  EXPECT_TRUE(is_same(f(on({1.0, 2.0, 4.0})).second, tensor({1.0, 2.0, 4.0})));
  EXPECT_REFUSED(f(on({1.0, -2.0, -3.0, 4.0})), "log of -2");
}

TEST_P(Checks, EndALoopThatWouldNotEnd) {
  const auto count_up = [](Tensor start, bool in_test) {
    const auto limited = [](const Tensor& n, bool here) {
      if (here) check(n < 100, "no end after ", n);
      return n;
    };
    return while_loop([&](Tensor n) { return limited(n, in_test) != 10; },
                      [&](Tensor n) { return limited(n, !in_test) + 2; }, start);
  };
  for (const bool in_test : {false, true}) {
    EXPECT_EQ(jit(count_up)(on(0), in_test).item<int>(), 10);
    EXPECT_REFUSED(jit(count_up)(on(1), in_test), "no end after 101");
  }
  const auto guarded = jit([](Tensor x) {
    check(x > 0, "would never end");
    return jvp([](Tensor y) { return while_loop([](Tensor z) { return z < 8; }, [](Tensor z) { return z * 2; }, y); },
               x, x);
  });
  EXPECT_EQ(guarded(on(1.0)).second.item<float>(), 8);
  EXPECT_REFUSED(guarded(on(0.0)), "would never end");
}

TEST_P(Checks, PassInLanesThatHaveLeftALoop) {
  const Tensor next = tensor({1, 2, 3});
  const auto walk = jit(vmap([&](Tensor start) {
    return while_loop([](Tensor i) { return i < 3; }, [&](Tensor i) { return next[i]; }, start);
  }));
  EXPECT_TRUE(is_same(walk(on({0, 2, 77})), tensor({3, 3, 77})));
  EXPECT_REFUSED(walk(on({0, -4, 77})), "index -4");
}

TEST_P(Checks, HoldUnderGradients) {
  const auto inner = jit([](Tensor x) { return sum(checked_log(x)); });
  EXPECT_TRUE(is_close(jit(grad(inner))(on({2.0})), tensor({0.5})));
  EXPECT_REFUSED(jit(grad(inner))(on({-2.0})), "log of -2");
  EXPECT_REFUSED(grad(inner)(on({-2.0})), "log of -2");
  EXPECT_REFUSED(grad(remat(checked_log))(on(-2.0)), "log of -2");
}

TEST_P(Checks, FailAllReplicasButNeverOnPadding) {
  for (const Replicas& group : groups()) {
    const Variable total(tensor(0.0));
    const auto step = jit([&](Tensor x) { total.assign(total.value() + sum(checked_log(x))); });
    const Tensor x = full({group.size() + 1}, std::exp(1.0));
    data_parallel(step, group)(x);
    EXPECT_REFUSED(data_parallel(step, group)(index_update(x, {-1}, -3)), "log of -3");
    data_parallel(step, group)(x);
    EXPECT_TRUE(is_close(total.value(), tensor(2.0 * x.size())));
  }
}

TEST_P(Checks, LetReplicasLeaveALoopTogether) {
  for (const Replicas& group : groups()) {
    const auto f = jit([&](Tensor limit) {
      const auto body = [&](Tensor n) {
        check(replica_id() != group.size() - 1 || n < limit, "the last replica stops at ", n);
        return all_max(n + 1);
      };
      return while_loop([](Tensor n) { return n < 5; }, body, 0);
    });
    EXPECT_EQ(group.run(f, 9)[0].item<int>(), 5);
    EXPECT_REFUSED(group.run(f, 3), "the last replica stops at 3");
  }
}

TEST_P(Checks, AreSaved) {
  const ScratchFolder folder;
  save_function(folder.path("f.plait"), {Signature(checked_log, ones({2}))});
  const SavedFunction loaded(folder.path("f.plait"));
  EXPECT_TRUE(is_close(loaded({on({1.0, 1.0})})[0], zeros({2})));
  EXPECT_REFUSED(loaded({on({1.0, -4.0})}), "log of -4");
}

TEST(Check, FailsEveryRank) {
  on_thread_ranks(2, 1, [](const Replicas& group) {
    const Variable total(tensor(0.0));
    const auto step = jit([&](Tensor x) { total.assign(total.value() + sum(x + 0 * checked_log(x))); });
    EXPECT_REFUSED(data_parallel(step, group)(tensor({1.0, -2.0})), group.rank() == 1 ? "log of -2" : "another rank");
    data_parallel(step, group)(tensor({1.0, 2.0}));
    EXPECT_EQ(total.value().item<float>(), 3);
  });
}

TEST(Check, BecomesTheLastResultOfStableHlo) {
  EXPECT_NE(jit(checked_log).stablehlo(ones({2})).find("-> (tensor<2xf32>, tensor<i1>) {"), std::string::npos);
}

TEST(Check, DoesNotHideANanFromFindNan) {
  const auto f = jit([](Tensor x) { check(isfinite(sqrt(x)), "diverged"); });
  const std::string report = find_nan(f, tensor(-1.0)).value_or("");
  EXPECT_TRUE(report.starts_with("sqrt made a NaN") && report.ends_with("diverged")) << report;
}

ON_EACH_BACK_END(Groups);

TEST_P(Groups, StopTogetherAtAFailedCheck) {
  int saves = 0;
  const auto loop = jit([](Tensor x) {
    check(x > 0, "not positive");
    return while_loop([](Tensor z) { return z < 100; }, [](Tensor z) { return z * 2; }, min(x));
  });
  const auto save = jit([&](Tensor x) {
    check(x > 0, "first");
    host_callback("save", [&](Tensor) { ++saves; }, x);
    check(x > 1, "second");
  });
  const auto twice = jit([](Tensor x) { check(x > 0, "first"), check(x > 1, "second"); });
  for (const Replicas& group : groups()) {
    EXPECT_REFUSED(data_parallel(loop, group)(tensor({1, 2, 3, 0})), "not positive");
    EXPECT_REFUSED(data_parallel(save, group)(tensor({1, 2, 3, 0})), "first");
    EXPECT_REFUSED(data_parallel(twice, group)(tensor({1, 2, 3, 0})), "first");
  }
  EXPECT_EQ(saves, 0);
}

TEST_P(Groups, DoNotFailOnRowsThatBatchNormMasks) {
  const nn::BatchNorm norm(2);
  const auto step = jit([&](const data::Shard<Tensor>& shard) {
    const Tensor y = norm(shard.examples, nn::train, shard.mask);
    check(isfinite(y / vector_norm(y, -1, keepdims)), "a row has no direction");
  });
  const Replicas group(all);
  EXPECT_NO_THROW(group.run(step, data::distribute(reshape(square(arange(10, f32)), {5, 2}), group)));
}

TEST(ForwardRules, CheckUnderReverseModeToo) {
  const Tensor table = tensor({1.0, 2.0});
  const auto op = custom_op("acme.pick", [](Tensor x, Tensor) {
                    return x;
                  }).with_jvp([&](Tensor, Tensor i, Tensor, const std::vector<Tensor>& t) { return t[0] * table[i]; });
  const auto slope = jit(grad([&](Tensor x, Tensor i) { return op(x, i); }));
  EXPECT_EQ(slope(1.0, tensor(1)).item<float>(), 2);
  EXPECT_REFUSED(slope(1.0, tensor(9)), "index 9");
}

}  // namespace
}  // namespace plait
