// A plan is made once and enqueued on other addresses. The tensors that it was made for are unmapped by then, so one
// that kept an address would fault.
#include "api/call.h"
#include "devices/devices.h"
#include "support/checks.h"
#include "support/devices.h"
#include "support/launch.h"
#include "support/layers.h"

namespace support {
namespace {

std::unique_ptr<qfuse::backend::Engine> new_engine() {
  return qfuse::devices::backend_for(test_device().kind).open({test_device()});
}

qfuse::comm::Communicator& group_of(const qfuse::Communicator& comm) {
  return *qfuse::detail::Access::state(comm).group;
}

// Dense codes, `offset` bytes past an address that suits any kernel.
View codes_at(Tensors& tensors, const Array& codes, int64_t offset) {
  View view = tensors.blank(codes.type, {qfuse::round_up(codes.size() + offset, qfuse::kCacheLine)});
  view = View(qfuse::bytes_at(view) + offset, codes.type, codes.shape, {}, view.device);
  write(view, codes);
  return view;
}

// For a case with a scale for each token and each channel.
struct MatmulInMemory {
  MatmulInMemory(const MatmulCase& given, int rank, int ranks, int64_t offset)
      : output(tensors.blank(given.output, given.output_shape())) {
    const Layer layer = given.layer(rank);
    const int64_t m = given.rows[0];
    qfuse::ProductProblem& product = problem.product;
    product.m = m;
    product.k = given.k;
    product.n = given.n;
    product.activations = {codes_at(tensors, layer.x.codes, offset), 1};
    product.weights = {qfuse::bytes_at(codes_at(tensors, layer.weight.codes, offset)), layer.weight.codes.type,
                       qfuse::Weights::Layout::lines, true, given.k};
    product.row_scales = {tensors.add(layer.x.scales), layer.x.scales.shape.size() - 1};
    product.column_scales = {tensors.add(layer.weight.scales), layer.weight.scales.shape.size()};
    problem.epilogue.output = {output, 1};
    const auto kind = given.exchange == Exchange::fp8 ? qfuse::ExchangeKind::e4m3 : qfuse::ExchangeKind::plain;
    if (qfuse::needs_exchange(kind, ranks)) problem.exchange = {m, given.n, given.output, kind};
  }

  Tensors tensors;
  View output;
  qfuse::MatmulProblem problem;
};

void expect_one_plan_to_serve(MatmulCase given, const qfuse::Communicator* comm) {
  const int rank = comm == nullptr ? 0 : comm->rank();
  const int ranks = comm == nullptr ? 1 : comm->size();
  const auto engine = new_engine();
  const auto plan = engine->plan(MatmulInMemory(given, rank, ranks, 0).problem, comm ? &group_of(*comm) : nullptr);
  std::deque<MatmulInMemory> calls;
  std::vector<Array> expected;
  // A GPU must copy the second call's operands, though it could read those of the plan in place.
  for (const int64_t offset : {0, 3, 0}) {
    ++given.seed;
    expected.push_back(given.expected(ranks));
    plan.enqueue(calls.emplace_back(given, rank, ranks, offset).problem);
  }
  engine->wait();
  for (size_t call = 0; call < calls.size(); ++call)
    EXPECT_TRUE(same(read(calls[call].output), expected[call])) << given << ", call " << call;
}

TEST(Plans, AMatmulRunsAgainOnOtherAddresses) {
  for (const Exchange exchange : {Exchange::plain, Exchange::fp8}) {
    // One step, and many chunks.
    for (const int64_t rows : {1, 40}) {
      const MatmulCase given{.rows = {rows}, .k = 32, .n = 200, .exchange = exchange};
      expect_one_plan_to_serve(given, nullptr);
      on_threads(3, Slots::small, [&](qfuse::Communicator& comm) { expect_one_plan_to_serve(given, &comm); });
    }
  }
}

Array counting_from(double first, int64_t count) {
  Array values(DataType::int32, {count});
  for (double& value : values.values) value = first++;
  return values;
}

TEST(Plans, CollectivesRunAgainOnOtherAddresses) {
  on_threads(2, Slots::small, [](qfuse::Communicator& comm) {
    constexpr int64_t kCount = 9001;
    const auto engine = new_engine();
    const auto largest = [](const void* from, void* to) {
      return qfuse::dense_all_reduce(DataType::int32, qfuse::Reduction::max, kCount, from, to);
    };
    const auto gathered = [](const void* from, void* to) {
      return qfuse::exchange::CollectiveProblem{
          {.operation = qfuse::comm::Operation::all_gather, .type = DataType::int32, .columns = kCount},
          static_cast<const std::byte*>(from),
          static_cast<std::byte*>(to)};
    };
    void* const gone = Tensors().blank(DataType::int32, {kCount}).data;
    const auto reduce = engine->plan(largest(gone, gone), group_of(comm));
    const auto gather = engine->plan(gathered(gone, gone), group_of(comm));
    Tensors tensors;
    for (const double first : {-9000, 5}) {
      const View own = tensors.add(counting_from(first + comm.rank() * kCount, kCount));
      const View most = tensors.blank(DataType::int32, {kCount});
      const View all = tensors.blank(DataType::int32, {2 * kCount});
      reduce.enqueue(largest(own.data, most.data));
      gather.enqueue(gathered(own.data, all.data));
      engine->wait();
      EXPECT_TRUE(same(read(most), counting_from(first + kCount, kCount)));
      EXPECT_TRUE(same(read(all), counting_from(first, 2 * kCount)));
    }
  });
}

// A row of 1 and -1 is its own RMS norm, so its codes are gamma with its signs.
struct NormInMemory {
  explicit NormInMemory(double gamma) : codes(tensors.blank(DataType::int8, {1, 2})) {
    problem.rows = 1;
    problem.width = 2;
    problem.x2 = {tensors.add(array_of(DataType::float32, {1, 2}, {1, -1})), 1};
    problem.gamma = {tensors.add(Array(DataType::float32, {2}, gamma)), 1};
    problem.epsilon = 1e-6F;
    problem.subtract_mean = false;
    problem.outputs[0].quantization = qfuse::Quantization::static_multiply;
    problem.outputs[0].scales = {tensors.add(Array(DataType::float32, {2}, 1)), 1};
    problem.outputs[0].result.codes = {codes, 1};
  }

  Tensors tensors;
  View codes;
  qfuse::NormProblem problem;
};

TEST(Plans, ANormRunsAgainOnOtherAddresses) {
  const auto engine = new_engine();
  const auto plan = engine->plan(NormInMemory(1).problem);
  const NormInMemory first(7);
  const NormInMemory second(90);
  plan.enqueue(first.problem);
  plan.enqueue(second.problem);
  engine->wait();
  EXPECT_TRUE(same(read(first.codes), {7, -7}));
  EXPECT_TRUE(same(read(second.codes), {90, -90}));
}

}  // namespace
}  // namespace support
