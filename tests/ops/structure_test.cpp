#include "ops/samples.h"

namespace plait::samples {
namespace {

const std::vector<Input> block = {in({3, 4, 5})};
const std::vector<Input> hollow = {in({3, 0, 2})};

Table creation() {
  Table t;
  t.rules = {.dtypes = {f32}, .ulps = 1};
  t.add(OP(zeros({2, 3})), "np.zeros((2, 3))");
  t.add(OP(ones({2, 19}, u8)), "np.ones((2, 19), np.uint8)");
  t.add(OP(empty({0, 3})), "np.zeros((0, 3))");
  t.add(OP(full({3}, 7)), "i32([7, 7, 7])");
  t.add(OP(full({}, 1LL << 40)), "np.int64(2**40)");
  t.add(OP(full({2}, true)), "[True, True]");
  t.add(OP(arange(37)), "i32(np.arange(37))");
  t.add(OP(arange(5, f32)), "np.arange(5.0)");
  t.add(OP(arange(10, -7, -3)), "i32(np.arange(10, -7, -3))");
  t.add(OP(arange(3, 3)), "i32([])");
  t.add(OP(arange(-128, 128, i8)), "np.arange(-128, 128).astype(np.int8)");
  t.add(OP(arange(255, -1, -5, u8)), "np.arange(255, -1, -5).astype(np.uint8)");
  t.add(OP(arange(INT64_MIN, INT64_MAX, INT64_MAX)), "np.array([-2**63, -1, 2**63 - 2])");
  t.add(OP(arange(0.5, 2, 0.1)), "np.arange(0.5, 2, 0.1)");
  t.add(OP(linspace(-1, 2.5, 23)), "np.linspace(-1, 2.5, 23)");
  t.add(OP(linspace(0, 1, 5, f32, Endpoint::no)), "np.linspace(0, 1, 5, endpoint=False)");
  t.add(OP(linspace(3, 4, 1)), "np.linspace(3, 4, 1)");
  t.add(OP(eye(3)), "np.eye(3)");
  t.add(OP(eye(3, 5, -1, i32)), "i32(np.eye(3, 5, -1))");
  t.add(OP(one_hot(a, 5, f32, OutOfRange::zero)), "real(a[..., None] == np.arange(5))", {fixed(i8, {2, 9}, -2, 6)});

  t.rules = {.dtypes = each_width};
  t.add(OP(zeros_like(a)), "np.zeros_like(a)", block);
  t.add(OP(ones_like(a, i16)), "np.ones_like(a, np.int16)", block);
  t.add(OP(empty_like(a)), "a", hollow);
  t.add(OP(full_like(a, b)), "np.full_like(a, b)", {in({3, 4}), in({4})});
  t.add(OP(tril(a)), "np.tril(a)", block);
  t.add(OP(triu(a, -1)), "np.triu(a, -1)", block);
  t.add(OP(stack(meshgrid({a, b, c}))), "np.stack(np.meshgrid(a, b, c))", {in({2}), in({3}), in({4})});
  t.add(OP(stack(meshgrid({a, b}, GridOrder::ij))), "np.stack(np.meshgrid(a, b, indexing='ij'))", {in({2}), in({3})});
  return t;
}

Table manipulation() {
  Table t;
  t.rules = {.dtypes = each_width};
  t.add(OP(permute_dims(a, {2, 0, -2})), "a.transpose(2, 0, 1)", block);
  t.add(OP(matrix_transpose(a)), "a.mT", {in({2, 37, 19})});
  t.add(OP(broadcast_to(a, {2, 3, 19})), "np.broadcast_to(a, (2, 3, 19))", {in({3, 1})});
  t.add(OP(concat({a, b, c}, -1)), "np.concat([a, b, c], -1)", {in({3, 19}), in({3, 0}), in({3, 2})});
  t.add(OP(stack({a, b}, 1)), "np.stack([a, b], 1)", {in({3, 5}), in({3, 5})});
  t.add(OP(flip(a, {-1, 0})), "np.flip(a, (-1, 0))", {in({3, 2, 19})});
  t.add(OP(pad(a, {{0, 0}, {1, 2}, {3, 9}}, b)), "np.pad(a, ((0, 0), (1, 2), (3, 9)), constant_values=b)",
        {in({2, 3, 11}), in({})});
  t.add(OP(pad(a, {{2, 1}, {0, 3}}, PadMode::edge)), "np.pad(a, ((2, 1), (0, 3)), 'edge')", {in({3, 4})});

  t.rules.dtypes = {f32};
  t.add(OP(reshape(a, {-1, 6})), "a.reshape(-1, 6)", block);
  t.add(OP(reshape(a, {0, 7})), "a.reshape(0, 7)", hollow);
  t.add(OP(reshape(matrix_transpose(a), {6, 10}) + 0), "a.mT.reshape(6, 10)", block);
  t.add(OP(flatten(a, 1)), "a.reshape(3, 20)", block);
  t.add(OP(flatten(a)), "a.ravel()", {in({})});
  t.add(OP(expand_dims(a, {-1, 0})), "a[None, ..., None]", block);
  t.add(OP(squeeze(a)), "a.squeeze()", {in({1, 3, 1})});
  t.add(OP(squeeze(a, -1)), "a.squeeze(-1)", {in({1, 3, 1})});
  t.add(OP(moveaxis(a, {0, 1}, {-1, 0})), "np.moveaxis(a, (0, 1), (-1, 0))", block);
  t.add(OP(swapaxes(a, 0, 2)), "a.swapaxes(0, 2)", hollow);
  t.add(OP(matrix_transpose(a)), "a.mT", {in({301, 257})});
  t.add(OP(stack(broadcast_arrays({a, b}))), "np.stack(np.broadcast_arrays(a, b))", {in({3, 1}), in({4})});
  t.add(OP(broadcast_to(a, {0, 3})), "np.broadcast_to(a, (0, 3))", {in({1, 3})});
  t.add(OP(concat({a, b})), "np.concat([a, b])", {in({2, 3}), fixed(i32, {1, 3}, 0, 9)});
  t.add(OP(concat({a, b}, none)), "np.concat([a, b], None)", {in({2, 3}), in({})});
  t.add(OP(stack(unstack(a, 1))), "a.swapaxes(0, 1)", block);
  t.add(OP(stack(split(a, 2, 1))), "np.stack(np.split(a, 2, 1))", block);
  t.add(OP(flip(a)), "np.flip(a)", block);
  t.add(OP(roll(a, 7)), "np.roll(a, 7)", block);
  t.add(OP(roll(a, {-1, 13}, {0, 2})), "np.roll(a, (-1, 13), (0, 2))", block);
  t.add(OP(roll(a, 1, 1)), "a", hollow);
  t.add(OP(repeat(a, 3, 1)), "a.repeat(3, 1)", block);
  t.add(OP(repeat(a, 2)), "a.repeat(2)", block);
  t.add(OP(repeat(a, {2, 0, 3}, -2)), "a.repeat([2, 0, 3], -2)", {in({2, 3, 5})});
  t.add(OP(repeat(a, {1, 2, 0, 1})), "a.repeat([1, 2, 0, 1])", {in({2, 2})});
  t.add(OP(repeat(a, {0, 0}, 0)), "a.repeat([0, 0], 0)", {in({2, 3})});
  t.add(OP(repeat(a, 0, -1)), "a.repeat(0, -1)", block);
  t.add(OP(tile(a, {2, 1, 3})), "np.tile(a, (2, 1, 3))", {in({2, 3})});
  t.add(OP(tile(a, {2})), "np.tile(a, 2)", block);
  t.add(OP(pad(a, {{1, 1}})), "np.pad(a, 1)", hollow);
  t.add(OP(pad(a, {{2, 1}, {9, 8}}, PadMode::reflect)), "np.pad(a, ((2, 1), (9, 8)), 'reflect')", {in({1, 4})});
  t.add(OP(pad(a, {{5, 9}}, PadMode::symmetric)), "np.pad(a, (5, 9), 'symmetric')", {in({3, 4})});
  t.add(OP(pad(a, {{5, 9}}, PadMode::wrap)), "np.pad(a, (5, 9), 'wrap')", {in({3, 4})});
  t.add(OP(pad(a, {{1, 2}}, PadMode::reflect)), "np.pad(a, (1, 2), 'reflect')", {in({301, 257})});
  return t;
}

Table indexing() {
  Table t;
  const Input x = in({3, 4, 5});
  const Input start = fixed(i32, {}, 0, 2);
  const Input rows = fixed(i32, {6}, -3, 2);
  const Input columns = fixed(i64, {2, 1}, -4, 3);
  const Input wild = fixed(i32, {19}, -2, 6);

  t.rules = {.dtypes = each_width};
  t.add(OP(a[{slice(1), slice(none, none, -1), slice(1, -1, 3)}]), "a[1:, ::-1, 1:-1:3]", {in({3, 4, 37})});
  t.add(OP(a[{slice(), dynamic_slice(b, 2)}]), "a[:, b : b + 2]", {x, start});
  t.add(OP(gather(a, {b}, 1, OutOfRange::zero)), "gather(a, [b], 1)", {x, wild});
  t.add(OP(gather(a, {b, c}, 1, OutOfRange::zero)), "gather(a, [b, c], 1)", {x, fixed(u8, {2, 1}, 0, 5), wild});
  t.add(OP(scatter(a, {c}, b, 1, Combine::replace, OutOfRange::drop)), "scatter(a, [c], b, 1)",
        {x, in({3, 19, 5}), wild});
  t.add(OP(index_update(a, {slice(), dynamic_slice(c, 2)}, b)), "updated(a, np.s_[:, c : c + 2], b)",
        {x, in({3, 2, 5}), start});

  t.rules.dtypes = {f32};
  t.add(OP(a[-1]), "a[-1]", block);
  t.add(OP(a[{1, -2, 3}]), "a[1, -2, 3]", block);
  t.add(OP(a[{slice(0, none, 2), slice(1), ellipsis}]), "a[0::2, 1:, ...]", block);
  t.add(OP(a[{newaxis, ellipsis, newaxis, 2}]), "a[None, ..., None, 2]", block);
  t.add(OP(a[{slice(-9, 9), slice(9, -9, -3), slice(3, 0, -2)}]), "a[-9:9, 9:-9:-3, 3:0:-2]", block);
  t.add(OP(a[{slice(2, 1), slice(none, none, INT64_MIN)}]), "a[2:1, ::-99]", block);
  t.add(OP(a[{1, slice(none, none, -1)}]), "a[1, ::-1]", hollow);
  t.add(OP(subscript(a, {dynamic_slice(b, 2), 1, dynamic_slice(c, 3)}, OutOfRange::clamp)), "a[1:, 1, 2:]",
        {x, fixed(u8, {}, 200, 255), fixed(i64, {}, -3, -1)});
  t.add(OP(subscript(a, {dynamic_slice(b, 2)}, OutOfRange::clamp)), "a[:2]", {x, fixed(i8, {}, -100, -3)});
  t.add(OP(a[b]), "a[b]", {x, rows});
  t.add(OP(a[b]), "a[b]", {x, start});
  t.add(OP(a[b]), "a[b]", {x, fixed(i32, {0}, 0, 0)});
  t.add(OP(a[{slice(), b, c}]), "a[:, b, c]", {x, rows, columns});
  t.add(OP(a[{b, slice(1), c}]), "a[b, 1:, c]", {x, rows, columns});
  t.add(OP(a[{0, slice(), b}]), "a[0, :, b]", {x, rows});
  t.add(OP(a[{newaxis, slice(), 1, b}]), "a[None, :, 1, b]", {x, rows});
  t.add(OP(a[{slice(), b, newaxis, c}]), "a[:, b, None, c]", {x, rows, columns});
  t.add(OP(take(a, b, -1)), "np.take(a, b, -1)", {x, columns});
  t.add(OP(take(a, b)), "np.take(a, b)", {in({300}), fixed(i8, {19}, -128, 127)});
  t.add(OP(gather(a, {b}, 1, OutOfRange::zero)), "gather(a, [b], 1)", {in({3, 0, 2}), wild});
  t.add(OP(gather(a, {b}, 0, OutOfRange::zero)), "gather(a, [b], 0)", {x, fixed(i64, {19}, 0x1p32, 0x1p32 + 2)});
  t.add(OP(take_along_axis(a, b, 1)), "np.take_along_axis(a, b, 1)", {x, fixed(i32, {3, 7, 1}, -4, 3)});
  t.add(OP(take_along_axis(a, b)), "np.take_along_axis(a, b, -1)", {in({301, 257}), fixed(i32, {301, 19}, -257, 256)});
  t.add(OP(index_update(a, {1}, 7)), "updated(a, 1, 7)", block);
  t.add(OP(index_update(a, {slice(none, none, -2), newaxis, 2, slice(1, 4)}, b)),
        "updated(a, np.s_[::-2, None, 2, 1:4], b)", {x, in({2, 1, 3})});
  t.add(OP(index_update(a, {ellipsis, slice(0, none, 2)}, b, Combine::multiply)),
        "updated(a, np.s_[..., ::2], b, np.multiply)", {x, in({3})})
      .ulps = 1;
  t.add(OP(index_update(a, {slice(2, 1)}, 0)), "a", block);
  t.add(OP(index_update(a, {1, slice(1), c}, b)), "updated(a, np.s_[1, 1:, c], b)", {x, in({6, 3}), rows});

  t.rules = {.dtypes = {f32, bf16, i8, u64}, .ulps = 8};
  t.add(OP(index_update(a, {c}, b, Combine::add)), "updated(a, c, b, np.add)", {x, in({6, 1, 5}), rows});
  t.add(OP(scatter(a, {c}, b, -1, Combine::add, OutOfRange::drop)), "scatter(a, [c], b, 2, np.add)",
        {x, in({3, 4, 19}), wild});
  t.add(OP(scatter(a, {c}, b, 0, Combine::multiply, OutOfRange::drop)), "scatter(a, [c], b, 0, np.multiply)",
        {x, in({19, 1, 5}), wild});
  t.add(OP(scatter(a, {c, c}, b, 0, Combine::max, OutOfRange::drop)), "scatter(a, [c, c], b, 0, np.maximum)",
        {x, in({19, 5}), wild});
  t.add(OP(scatter(a, {c}, b, 1, Combine::min, OutOfRange::drop)), "scatter(a, [c], b, 1, np.minimum)",
        {x, in({19, 5}), wild});
  return t;
}

Table sorting() {
  Table t;
  t.rules = {.dtypes = every_dtype};
  t.add(OP(argsort(a)), "i32(np.argsort(a, stable=True))", {in({3, 37})});
  t.add(OP(argsort(a, 0, Order::descending)), "descending(a, 0)", {in({37, 3})});
  t.rules.dtypes = {f32, i8};
  t.add(OP(sort(a, 1)), "np.sort(a, 1)", block);
  t.add(OP(sort(a, -1, Order::descending)), "np.sort(a)[::-1]", {in({300})});
  t.add(OP(sort(a, 1)), "a", hollow);
  t.add(OP(top_k(a, 3).values), "np.sort(a)[:, :-4:-1]", {in({2, 37})});
  t.add(OP(top_k(a, 2, 0).indices), "descending(a, 0)[:2]", block);
  t.add(OP(top_k(a, 0).values), "a[..., :0]", block);
  t.add(OP(searchsorted(sort(a), concat({a, b}))), "i32(np.searchsorted(np.sort(a), np.concat([a, b])))",
        {in({37}), in({19})});
  t.add(OP(searchsorted(sort(a), a, Side::right)), "i32(np.searchsorted(np.sort(a), a, 'right'))", {in({32})});
  t.add(OP(searchsorted(a, 1)), "i32(0)", {in({0})});
  t.add(OP(isin(round(a), round(b))), "np.isin(np.round(a), np.round(b))", {in({3, 19}, -4, 4), in({2, 3})});
  t.add(OP(isin(a, b)), "np.isin(a, b)", {in({19}), in({0})});
  return t;
}

INSTANTIATE_TEST_SUITE_P(Creation, Op, creation().rows());
INSTANTIATE_TEST_SUITE_P(Manipulation, Op, manipulation().rows());
INSTANTIATE_TEST_SUITE_P(Indexing, Op, indexing().rows());
INSTANTIATE_TEST_SUITE_P(Sorting, Op, sorting().rows());

}  // namespace
}  // namespace plait::samples
