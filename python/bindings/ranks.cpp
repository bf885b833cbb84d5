#include "ranks.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gil.h"

namespace qfuse::python {
namespace {

// The GIL guards it.
class Rank {
 public:
  explicit Rank(Communicator comm) : comm_(std::make_shared<Communicator>(std::move(comm))) {}

  [[nodiscard]] const std::shared_ptr<Communicator>& open() const {
    if (!comm_) refuse("comm", " is closed, but must be open");
    return comm_;
  }

  void abandon(std::string_view reason) const {
    if (comm_) comm_->abandon(reason);
  }

  void close() {
    const bool in_a_call = comm_.use_count() > 1;
    if (in_a_call) abandon("its communicator was closed meanwhile");
    comm_.reset();
  }

 private:
  std::shared_ptr<Communicator> comm_;
};

CommunicatorOptions interruptible() { return {.while_waiting = WithoutGil::handle_signals}; }

std::vector<Rank> for_threads(nb::handle size) {
  std::vector<Rank> ranks;
  for (Communicator& comm : Communicator::for_threads(integer_of(size, "size"), interruptible()))
    ranks.emplace_back(std::move(comm));
  return ranks;
}

Rank join(nb::handle given_root, nb::handle given_rank, nb::handle given_size) {
  std::string root;
  if (!nb::try_cast(given_root, root)) refuse_kind("root", given_root, "text, such as new_root() gives");
  const int rank = integer_of(given_rank, "rank");
  const int size = integer_of(given_size, "size");
  const WithoutGil others_may_run;
  return Rank(Communicator::join(root, rank, size, interruptible()));
}

Rank from_mpi(int handle) {
  const WithoutGil others_may_run;
  return Rank(Communicator::from_mpi(handle, interruptible()));
}

}  // namespace

std::shared_ptr<Communicator> communicator_of(nb::handle comm) {
  return comm.is_none() ? nullptr : nb::cast<const Rank&>(comm).open();
}

void define_ranks(nb::module_& module) {
  nb::class_<Rank>(module, "Communicator")
      .def("rank", [](const Rank& self) { return self.open()->rank(); })
      .def("size", [](const Rank& self) { return self.open()->size(); })
      .def("abandon", &Rank::abandon)
      .def("close", &Rank::close);
  module.def("new_root", Communicator::new_root);
  module.def("from_mpi", from_mpi);
  define(module, "for_threads", for_threads);
  define(module, "join", join);
}

}  // namespace qfuse::python
