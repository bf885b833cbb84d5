// Views of PyTorch tensors. They come through DLPack's C interface, which ties this module to no build of PyTorch and
// costs a fraction of what reading a tensor's Python attributes does.
#pragma once

#include "arrays.h"

namespace qfuse::python {

bool is_torch_tensor(nb::handle object);

View view_of_torch(nb::handle tensor, const char* name);

}  // namespace qfuse::python
