#include "comm/communicator.h"

#include <cstring>

#include "core/error.h"

namespace qfuse::comm {
namespace {

CallDescription description_at(const std::byte* bytes) {
  CallDescription description;
  std::memcpy(&description, bytes, sizeof description);
  return description;
}

bool names_a_rank(ErrorCode code) {
  return code == ErrorCode::peer_lost || code == ErrorCode::timeout || code == ErrorCode::ranks_disagree;
}

Error gave_up(int rank, std::string_view reason, std::string_view detail = {}) {
  return {ErrorCode::peer_lost, cat("rank ", rank, " gave up a call: ", reason, detail)};
}

Error unless_out_of_memory(FunctionRef<Error()> make, const Error& otherwise) {
  try {
    return make();
  } catch (const std::bad_alloc&) {
    return otherwise;
  }
}

}  // namespace

Call::Call(Transport& transport, const CallDescription& description) : transport_(transport) {
  poll();
  std::memcpy(acquire(), &description, sizeof description);
  post_to_all(sizeof description);
}

void Call::post_to_all(int64_t bytes) {
  post([=](int /*rank*/) { return Range{0, bytes}; });
}

const Inbox& Call::receive() {
  match();
  return transport_.receive();
}

void Call::finish() {
  match();
  transport_.flush();
}

void Call::match() {
  if (matched_) return;
  const Inbox& descriptions = transport_.receive();
  const CallDescription first = description_at(descriptions[0]);
  for (int other = 1; other < size(); ++other) {
    const CallDescription theirs = description_at(descriptions[other]);
    if (theirs == first) continue;
    fail(ErrorCode::ranks_disagree, "the ranks' calls disagree: rank 0 made ", first, "; rank ", other, " made ",
         theirs);
  }
  release();
  matched_ = true;
}

Communicator::Communicator(std::unique_ptr<Transport> transport, Neighbours neighbours)
    : transport_(std::move(transport)), sharing_(neighbours), out_of_memory_(gave_up(rank(), "out of memory")) {}

Communicator::~Communicator() {
  // In a forked child the transport still speaks for the parent, who has not left.
  if (process_.inherited()) std::ignore = transport_.release();
}

void Communicator::run(CallDescription description, FunctionRef<void(Call&)> body) {
  require(!process_.inherited(), "the communicator was made before a fork, but only its own process may use it");
  begin_call();
  try {
    description.sequence = ++calls_;
    Call call(*transport_, description);
    body(call);
    call.finish();
  } catch (const std::exception& thrown) {
    const auto* error = dynamic_cast<const Error*>(&thrown);
    if (error == nullptr || !names_a_rank(error->code())) {
      end_call(giving_up(thrown.what()));
      throw;
    }
    end_call(*error);
    throw failure().value_or(*error);
  } catch (...) {
    end_call(giving_up(kUnknownException));
    throw;
  }
  end_call(std::nullopt);
}

void Communicator::abandon(std::string_view reason, std::string_view detail) {
  if (process_.inherited()) return;
  const Error cause = giving_up(reason, detail);
  const std::lock_guard lock(mutex_);
  if (failure_ || interruption_) return;
  if (!in_call_) return announce(cause);
  interruption_ = cause;
  transport_->interrupt(cause);
}

Error Communicator::giving_up(std::string_view reason, std::string_view detail) const {
  return unless_out_of_memory([&] { return gave_up(rank(), reason, detail); }, out_of_memory_);
}

void Communicator::begin_call() {
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
  in_call_ = true;
}

void Communicator::end_call(const std::optional<Error>& failure) {
  const std::lock_guard lock(mutex_);
  in_call_ = false;
  if (interruption_) {
    announce(*interruption_);
  } else if (failure) {
    announce(*failure);
  }
}

void Communicator::announce(const Error& cause) {
  // A transport tells the others before it words its answer.
  failure_ = unless_out_of_memory([&] { return transport_->announce(cause); }, cause);
}

std::optional<Error> Communicator::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace qfuse::comm
