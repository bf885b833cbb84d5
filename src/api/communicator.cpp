#include "qfuse/communicator.h"

#include "api/call.h"
#include "api/exchange_rules.h"
#include "comm/groups.h"
#include "comm/shm/root.h"
#include "core/error.h"

namespace qfuse {

using detail::Access;

detail::CommunicatorState& Access::state(const Communicator& comm) {
  return *not_null(comm.state_.get(), "comm, which was moved from,");
}

Communicator Access::communicator(std::unique_ptr<comm::Communicator> group) {
  auto state = std::make_unique<CommunicatorState>();
  state->group = std::move(group);
  return Communicator(std::move(state));
}

std::vector<Communicator> Communicator::for_threads(int size, const CommunicatorOptions& options) {
  std::vector<Communicator> ranks;
  for (auto& rank : comm::local_group(size, options.while_waiting))
    ranks.push_back(Access::communicator(std::move(rank)));
  return ranks;
}

std::string Communicator::new_root() { return comm::new_root(); }

Communicator Communicator::join(std::string_view root, int rank, int size, const CommunicatorOptions& options) {
  return Access::communicator(comm::join_on_host(root, {rank, size}, options.while_waiting));
}

Communicator Communicator::from_mpi(int handle, const CommunicatorOptions& options) {
  return Access::communicator(comm::join_mpi(handle, options.while_waiting));
}

Communicator::Communicator(std::unique_ptr<detail::CommunicatorState> state) : state_(std::move(state)) {}
Communicator::Communicator(Communicator&& other) noexcept = default;
Communicator& Communicator::operator=(Communicator&& other) noexcept = default;
Communicator::~Communicator() = default;

int Communicator::rank() const { return Access::state(*this).group->rank(); }
int Communicator::size() const { return Access::state(*this).group->size(); }

void Communicator::abandon(std::string_view reason) { Access::state(*this).group->abandon(reason); }

void all_reduce(Context& context, Communicator& comm, const View& input, const View& output,
                const AllReduceOptions& options) {
  api::run_call(context, &comm, [&](backend::Engine& engine, comm::Communicator* group) {
    using enum DataType;
    static constexpr TypeSet kNumbers{float32, float16, bfloat16, float64, int8,   int16,
                                      int32,   int64,   uint8,    uint16,  uint32, uint64};
    const bool plain = options.exchange == Exchange::plain;
    const auto as_row = [](const View& view) { return view.rank() == 0 ? repeated(view, 0, 1) : view; };
    const Device device = engine.device();
    const bool on_cpu = device.kind == Device::Kind::cpu;
    const api::Argument source(device, as_row(input), "input", plain && on_cpu ? kNumbers : kLayerFloats,
                               on_cpu ? " for this exchange" : " on a GPU");
    const api::Argument target(device, as_row(output), "output", {source.type()}, ", as input has", api::Use::output);
    target.expect_shape({source.shape()}, ", as input has");
    target.expect_same_as_or_apart_from(source);

    // Rows mean nothing to the plain exchange, and short ones would each take a whole piece.
    const int column_axes = plain ? target.rank() : 1;
    AllReduceProblem problem{source.matrix(column_axes),
                             api::check_exchange(target, options.exchange, options.exchange_scales, ExchangeKind::e4m3),
                             {.output = target.matrix(column_axes)}};
    problem.given_rows = problem.exchange.rows;
    problem.given_columns = problem.exchange.columns;
    if (plain) {
      problem.exchange.rows = 1;
      problem.exchange.columns = target.elements();
    }
    engine.run(problem, *group);
  });
}

}  // namespace qfuse
