#include "backends/cpu/kernels/onednn.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include <array>
#include <optional>

#include "backends/cpu/memory/block.h"
#include "base/immortal.h"
#include "base/thread_pool.h"
#include "plait/base/error.h"
#include "plait/base/stack.h"

namespace plait::cpu {
namespace {

using dnnl::memory;

memory::data_type element_of(DType dtype) { return dtype == bf16 ? memory::data_type::bf16 : memory::data_type::f32; }

class SharedPool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  int get_num_threads() const override { return detail::pool_size(); }
  bool get_in_parallel() const override { return detail::in_parallel_task(); }
  std::uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    detail::run_tasks(count, [&](int i) { task(i, count); });
  }
};

struct Library {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  SharedPool pool;
};

const dnnl::engine& engine() { return detail::immortal<Library>().engine; }

/// Every call brings its own scratchpad: threads that shared the library's default one would corrupt each other.
/// Fast math stays off whatever the environment says, since `f32` means `f32`.
dnnl::primitive_attr attributes() {
  dnnl_threadpool_interop_set_max_concurrency(detail::pool_size());
  dnnl::primitive_attr attr;
  attr.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attr.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attr;
}

/// oneDNN primitives that run one after the other, on a routine's buffers and on parts of its scratch memory.
class Sequence {
 public:
  struct Argument {
    memory::desc layout;
    /// Else it is at `offset` in the scratch memory.
    std::optional<int> buffer;
    std::size_t offset = 0;
  };

  Argument temporary(const memory::desc& layout) {
    return {layout, std::nullopt, std::exchange(scratch_bytes_, scratch_bytes_ + round_to_line(layout.get_size()))};
  }

  template <class Primitive>
  void add(const typename Primitive::primitive_desc& description, std::vector<std::pair<int, Argument>> arguments) {
    arguments.emplace_back(DNNL_ARG_SCRATCHPAD, temporary(description.scratchpad_desc()));
    steps_.push_back({Primitive(description), std::move(arguments)});
    names_ += detail::text(names_.empty() ? "" : ", ", description.impl_info_str());
  }

  void reorder(const Argument& from, const Argument& to) {
    add<dnnl::reorder>({engine(), from.layout, engine(), to.layout, attributes()},
                       {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  /// Where an operand is in the layout that a primitive wants.
  Argument operand_as(const Argument& given, const memory::desc& wanted) {
    if (given.layout == wanted) return given;
    Argument converted = temporary(wanted);
    reorder(given, converted);
    return converted;
  }

  Routine finish() {
    return {[steps = std::move(steps_)](void* const* buffers, std::byte* scratch) { run(steps, buffers, scratch); },
            scratch_bytes_, "oneDNN " + names_};
  }

 private:
  struct Step {
    dnnl::primitive primitive;
    std::vector<std::pair<int, Argument>> arguments;
  };

  static void run(const std::vector<Step>& steps, void* const* buffers, std::byte* scratch) {
    const dnnl::stream stream = dnnl::threadpool_interop::make_stream(engine(), &detail::immortal<Library>().pool);
    for (const Step& step : steps) {
      std::unordered_map<int, memory> arguments;
      for (const auto& [role, argument] : step.arguments) {
        arguments.try_emplace(role, argument.layout, engine(),
                              argument.buffer ? buffers[*argument.buffer] : scratch + argument.offset);
      }
      step.primitive.execute(stream, arguments);
    }
  }

  std::vector<Step> steps_;
  std::size_t scratch_bytes_ = 0;
  std::string names_;
};

memory::dims to_dims(const Dims& dims) { return {dims.begin(), dims.end()}; }

/// oneDNN orders axes as batch, channels, space, whatever their order in memory.
memory::desc channels_last(const Shape& shape, DType dtype) {
  const Dims order = Dims{0, shape.size() - 1} + Dims::range(1, shape.size() - 1);
  return {to_dims(shape.at(order)), element_of(dtype), to_dims(row_major_strides(shape).at(order))};
}

/// And those of a filter as groups if there are several, outputs, inputs, space.
memory::desc filter_layout(const Shape& shape, std::int64_t groups, DType dtype) {
  const int space = shape.size() - 2;
  const Shape split = shape.slice(0, space + 1) + Shape{groups, shape.back() / groups};
  const Dims order = (groups > 1 ? Dims{space + 1} : Dims()) + Dims{space + 2, space} + Dims::range(0, space);
  return {to_dims(split.at(order)), element_of(dtype), to_dims(row_major_strides(split).at(order))};
}

memory::desc any_layout(const memory::desc& layout) {
  return {layout.get_dims(), layout.get_data_type(), memory::format_tag::any};
}

Routine make_conv(const ir::Operation& operation, const ConvArrays& arrays, bool free_layouts) {
  const auto conv = ir::Convolution::of(operation);
  const Sequence::Argument input{channels_last(arrays.input, arrays.dtype), arrays.input_buffer};
  const Sequence::Argument filter{filter_layout(arrays.filter, conv.groups, arrays.dtype), arrays.filter_buffer};
  const Sequence::Argument output{channels_last(arrays.output, arrays.dtype), arrays.output_buffer};
  const memory::desc in = free_layouts ? any_layout(input.layout) : input.layout;
  const memory::desc out = free_layouts ? any_layout(output.layout) : output.layout;
  const memory::desc weights = any_layout(filter.layout);
  const memory::dims strides = to_dims(conv.strides);
  const memory::dims low = to_dims(conv.low);
  const memory::dims high = to_dims(conv.high);
  memory::dims gaps = to_dims(conv.dilations);
  for (auto& gap : gaps) --gap;

  Sequence sequence;
  const auto compute = [&]<class Primitive>(std::type_identity<Primitive>,
                                            const typename Primitive::primitive_desc& description,
                                            const std::array<std::pair<int, const Sequence::Argument*>, 3>& roles) {
    std::vector<std::pair<int, Sequence::Argument>> arguments;
    const auto wanted = [&](int role) { return description.query_md(dnnl::query::exec_arg_md, role); };
    for (const auto& [role, argument] : std::span(roles).template last<2>()) {
      arguments.emplace_back(role, sequence.operand_as(*argument, wanted(role)));
    }
    const auto& [role, result] = roles.front();
    const Sequence::Argument made = wanted(role) == result->layout ? *result : sequence.temporary(wanted(role));
    arguments.emplace_back(role, made);
    sequence.add<Primitive>(description, std::move(arguments));
    if (!made.buffer) sequence.reorder(made, *result);
  };
  constexpr auto direct = dnnl::algorithm::convolution_direct;
  const dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training, direct, in,
                                                          weights, out, strides, gaps, low, high, attributes());
  if (operation.op == ir::Op::conv) {
    compute(std::type_identity<dnnl::convolution_forward>(), forward,
            {{{DNNL_ARG_DST, &output}, {DNNL_ARG_SRC, &input}, {DNNL_ARG_WEIGHTS, &filter}}});
  } else if (operation.op == ir::Op::conv_input_grad) {
    compute(std::type_identity<dnnl::convolution_backward_data>(),
            {engine(), direct, in, weights, out, strides, gaps, low, high, forward, attributes()},
            {{{DNNL_ARG_DIFF_SRC, &input}, {DNNL_ARG_DIFF_DST, &output}, {DNNL_ARG_WEIGHTS, &filter}}});
  } else {
    compute(std::type_identity<dnnl::convolution_backward_weights>(),
            {engine(), direct, in, weights, out, strides, gaps, low, high, forward, attributes()},
            {{{DNNL_ARG_DIFF_WEIGHTS, &filter}, {DNNL_ARG_SRC, &input}, {DNNL_ARG_DIFF_DST, &output}}});
  }
  return sequence.finish();
}

}  // namespace

bool multiplies_bf16() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

Routine onednn_matmul(const Matmul& product, DType dtype) {
  const auto layout = [&](std::int64_t rows, std::int64_t columns, const Matrices& matrices) {
    if (product.batch == 1)
      return memory::desc({rows, columns}, element_of(dtype), {matrices.row_stride, matrices.column_stride});
    return memory::desc({product.batch, rows, columns}, element_of(dtype),
                        {matrices.batch_stride, matrices.row_stride, matrices.column_stride});
  };
  const memory::desc lhs = layout(product.rows, product.depth, product.lhs);
  const memory::desc rhs = layout(product.depth, product.columns, product.rhs);
  const memory::desc result =
      layout(product.rows, product.columns, {product.rows * product.columns, product.columns, 1});
  Sequence sequence;
  detail::run_on_large_stack([&] {
    sequence.add<dnnl::matmul>({engine(), lhs, rhs, result, attributes()},
                               {{DNNL_ARG_DST, {result, 0}}, {DNNL_ARG_SRC, {lhs, 1}}, {DNNL_ARG_WEIGHTS, {rhs, 2}}});
  });
  return sequence.finish();
}

bool is_reference(const Routine& routine) { return routine.note.find("ref:") != std::string::npos; }

Routine onednn_conv(const ir::Operation& operation, const ConvArrays& arrays) {
  return detail::on_large_stack([&] {
    Routine routine = make_conv(operation, arrays, false);
    // Copying to a layout that it has a real kernel for is cheap in comparison.
    return is_reference(routine) ? make_conv(operation, arrays, true) : routine;
  });
}

}  // namespace plait::cpu
