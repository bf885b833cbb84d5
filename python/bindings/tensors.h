// Views of PyTorch tensors. They come through DLPack's C interface, which ties this module to no build of PyTorch and
// costs a fraction of what reading a tensor's Python attributes does.
#pragma once

#include "arrays.h"

namespace qfuse::python {

bool is_torch_tensor(nb::handle object);
// Not of a subclass, as those of tracers are.
bool is_plain_tensor(nb::handle object);

View view_of_torch(nb::handle tensor, const char* name);

// A new row-major tensor, as from like.new_empty.
nb::object empty_tensor(nb::handle like, const nb::tuple& shape, nb::handle dtype);

// PyTorch does not see qfuse write to a tensor. These two do nothing for other objects.

// Refuses while a tracer records this thread, since its graph would hold the tensor's allocation but not the write.
void expect_untraced(nb::handle result);
// Raises the tensor's version, by which autograd finds that a value it saved has been overwritten.
void mark_written(nb::handle result);

}  // namespace qfuse::python
