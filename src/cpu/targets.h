// Declares the functions by which one build of the kernels, in a namespace of its own, enters them in a table.
#pragma once

#include "cpu/kernels.h"

#define QFUSE_DECLARE_TARGET(target)                                                                             \
  namespace qfuse::cpu::target {                                                                                 \
  void install_norm(Kernels&);                                                                                   \
  void install_packing(Kernels&);                                                                                \
  void install_epilogue(Kernels&);                                                                               \
  void install_codecs(Kernels&);                                                                                 \
  void install_int8_product(Kernels&);                                                                           \
  void install_float_product(Kernels&);                                                                          \
  inline void install_all(Kernels& kernels) {                                                                    \
    for (auto* install : {install_norm, install_packing, install_epilogue, install_codecs, install_int8_product, \
                          install_float_product}) {                                                              \
      install(kernels);                                                                                          \
    }                                                                                                            \
  }                                                                                                              \
  }

QFUSE_DECLARE_TARGET(portable)
