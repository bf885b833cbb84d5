#include "onednn.h"

#include <cmath>
#include <numeric>
#include <oneapi/dnnl/dnnl.hpp>

namespace bench {
namespace {

using Type = dnnl::memory::data_type;
using Tag = dnnl::memory::format_tag;
using Description = dnnl::memory::desc;
using Arguments = std::unordered_map<int, dnnl::memory>;

const dnnl::engine& engine() {
  static const dnnl::engine kCpu(dnnl::engine::kind::cpu, 0);
  return kCpu;
}

dnnl::stream& stream() {
  static dnnl::stream only(engine());
  return only;
}

dnnl::memory wrap(const Description& description, const void* data) {
  return {description, engine(), const_cast<void*>(data)};
}

// Copies tensors to the types and layouts that a primitive wants, and keeps their memory.
struct Copies {
  dnnl::memory make(dnnl::memory source, const Description& wanted) {
    dnnl::memory copy = wrap(wanted, memory.emplace_back(wanted.get_size()).data());
    dnnl::reorder(source, copy).execute(stream(), source, copy);
    return copy;
  }

  std::vector<Memory> memory;
};

// oneDNN's fast int8 path needs unsigned activations, so its products are those of the codes plus 128.
void check_offset_product(const Layer& layer, const Work& work, const std::function<float(int64_t)>& output_at) {
  work(1);
  const auto [m, k, n] = layer.shape;
  const auto* const scales = static_cast<const float*>(layer.x.in(layer.x.memory).scales.data);
  for (int64_t index = m * n - 1; index >= 0; index -= m * n / 64 + 1) {
    double wanted = 0;
    for (int64_t depth = 0; depth < k; ++depth) {
      wanted += (layer.x.values[index / n * k + depth] + 128.0 * scales[index / n]) *
                layer.weight.values[index % n * k + depth];
    }
    if (!(std::abs(output_at(index) - wanted) <= 0.01 * std::abs(wanted) + 0.01))
      throw std::runtime_error("oneDNN's int8 product is wrong");
  }
}

}  // namespace

PeerType usable(PeerType wanted) {
  using enum dnnl::cpu_isa;
  const dnnl::cpu_isa isa = dnnl::get_effective_cpu_isa();
  const bool narrow = isa == sse41 || isa == avx || isa == avx2;
  return narrow || isa == (wanted == PeerType::int8 ? avx512_core : avx2_vnni) ? PeerType::fp32 : wanted;
}

std::string name_of(PeerType type) {
  return type == PeerType::int8 ? "oneDNN int8" : type == PeerType::bf16 ? "oneDNN bf16" : "oneDNN fp32";
}

Work onednn_matmul(const Layer& layer, PeerType type, float* fp32_output) {
  const auto [m, k, n] = layer.shape;
  Copies copies;
  if (type == PeerType::fp32 && fp32_output == nullptr) fp32_output = copies.memory.emplace_back(4 * m * n).as<float>();
  const bool int8 = type == PeerType::int8;
  const Type floats = type == PeerType::bf16 ? Type::bf16 : Type::f32;
  const Description x({m, k}, int8 ? Type::u8 : floats, Tag::ab);
  const Description output({m, n}, fp32_output != nullptr ? Type::f32 : Type::bf16, Tag::ab);
  dnnl::primitive_attr attributes;
  if (int8) {
    attributes.set_scales(DNNL_ARG_SRC, 3, {1, k});
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 2);
  }
  const dnnl::matmul::primitive_desc plan(engine(), x, Description({k, n}, int8 ? Type::s8 : floats, Tag::any), output,
                                          attributes);
  if (std::string_view(plan.impl_info_str()).find("ref") != std::string_view::npos) {
    throw std::runtime_error("oneDNN has only its reference code for this matmul on this CPU");
  }

  Arguments arguments{
      {DNNL_ARG_DST, wrap(output, fp32_output != nullptr ? static_cast<void*>(fp32_output) : layer.output.data())}};
  if (int8) {
    const Memory& codes = copies.memory.emplace_back(layer.x.memory.copy());
    for (int64_t i = 0; i < m * k; ++i) codes.data()[i] ^= std::byte{0x80};
    arguments[DNNL_ARG_SRC] = wrap(x, codes.data());
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC] = wrap({{m}, Type::f32, Tag::a}, layer.x.in(codes).scales.data);
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] =
        wrap({{n}, Type::f32, Tag::a}, layer.weight.in(layer.weight.memory).scales.data);
  } else {
    arguments[DNNL_ARG_SRC] = copies.make(wrap({{m, k}, Type::f32, Tag::ab}, layer.x.values.data()), x);
  }
  const dnnl::memory weights = int8 ? wrap({{k, n}, Type::s8, Tag::ba}, layer.weight.memory.data())
                                    : wrap({{k, n}, Type::f32, Tag::ba}, layer.weight.values.data());
  std::vector<Arguments> turns;
  for (int64_t copy = layer.shape.copies_of(static_cast<int64_t>(plan.weights_desc().get_size())); copy > 0; --copy) {
    turns.emplace_back(arguments)[DNNL_ARG_WEIGHTS] = copies.make(weights, plan.weights_desc());
  }

  Work work = repeat([copies, turns, matmul = dnnl::matmul(plan)](int64_t turn) {
    matmul.execute(stream(), turns[turn % turns.size()]);
  });
  auto* const bf16_output = layer.output.as<uint16_t>();
  if (int8) {
    check_offset_product(layer, work, [&](int64_t index) {
      return fp32_output != nullptr ? fp32_output[index] : from_bf16(bf16_output[index]);
    });
  } else {
    layer.check("oneDNN", [&, count = m * n](int64_t calls) {
      work(calls);
      if (fp32_output != nullptr) std::transform(fp32_output, fp32_output + count, bf16_output, to_bf16);
    });
  }
  return work;
}

Work onednn_cast(const Memory& fp32, const Memory& bf16) {
  const Arguments arguments{{DNNL_ARG_FROM, wrap({{fp32.bytes() / 4}, Type::f32, Tag::a}, fp32.data())},
                            {DNNL_ARG_TO, wrap({{bf16.bytes() / 2}, Type::bf16, Tag::a}, bf16.data())}};
  return repeat([=, cast = dnnl::reorder(arguments.at(DNNL_ARG_FROM), arguments.at(DNNL_ARG_TO))](int64_t /*turn*/) {
    cast.execute(stream(), arguments);
  });
}

Work onednn_norm(NormOperands& operands, PeerType type) {
  const Description floats({operands.rows, operands.width}, type == PeerType::bf16 ? Type::bf16 : Type::f32, Tag::ab);
  const auto in_type = [&](const Memory& bf16) {
    if (type == PeerType::bf16) return bf16;
    Memory wide(2 * bf16.bytes());
    std::transform(bf16.as<uint16_t>(), bf16.as<uint16_t>() + bf16.bytes() / 2, wide.as<float>(), from_bf16);
    return wide;
  };
  const std::array tensors{in_type(operands.x), in_type(operands.residual), in_type(operands.sum)};
  const Description codes({operands.rows, operands.width}, Type::s8, Tag::ab);
  const Description per_column({operands.width}, Type::f32, Tag::a);
  dnnl::primitive_attr scaled;
  scaled.set_scales_mask(DNNL_ARG_DST, 0);
  const dnnl::binary add({engine(), dnnl::algorithm::binary_add, floats, floats, floats});
  const dnnl::layer_normalization_forward norm(
      {engine(), dnnl::prop_kind::forward_inference, floats, codes, 1e-5F,
       dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift, scaled});
  const dnnl::memory sum = wrap(floats, tensors[2].data());
  const Arguments for_add{{DNNL_ARG_SRC_0, wrap(floats, tensors[0].data())},
                          {DNNL_ARG_SRC_1, wrap(floats, tensors[1].data())},
                          {DNNL_ARG_DST, sum}};
  const Arguments for_norm{{DNNL_ARG_SRC, sum},
                           {DNNL_ARG_SCALE, wrap(per_column, operands.gamma.data())},
                           {DNNL_ARG_SHIFT, wrap(per_column, operands.beta.data())},
                           {DNNL_ARG_ATTR_SCALES | DNNL_ARG_DST, wrap({{1}, Type::f32, Tag::a}, &operands.scale)},
                           {DNNL_ARG_DST, wrap(codes, operands.codes.data())}};
  return repeat([=, kept = tensors](int64_t /*turn*/) {
    add.execute(stream(), for_add);
    norm.execute(stream(), for_norm);
  });
}

}  // namespace bench
