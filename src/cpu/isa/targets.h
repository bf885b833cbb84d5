// Declares the functions by which one build of the kernels, in a namespace of its own, enters them in a table.
// A build for an extension has only install_matmuls.
#pragma once

#include "cpu/kernels.h"

#define QFUSE_DECLARE_TARGET(target)                                                                           \
  namespace qfuse::cpu::target {                                                                               \
  void install_norm(Kernels&);                                                                                 \
  void install_quantizers(Kernels&);                                                                           \
  void install_epilogue(Kernels&);                                                                             \
  void install_codecs(Kernels&);                                                                               \
  void install_matmuls(Kernels&);                                                                              \
  void install_activations(Kernels&);                                                                          \
  void install_rows(Kernels&);                                                                                 \
  void install_half_matmuls(Kernels&);                                                                         \
  void install_attention(Kernels&);                                                                            \
  inline void install_all(Kernels& kernels) {                                                                  \
    for (auto* install : {install_norm, install_quantizers, install_epilogue, install_codecs, install_matmuls, \
                          install_activations, install_rows, install_half_matmuls, install_attention}) {       \
      install(kernels);                                                                                        \
    }                                                                                                          \
  }                                                                                                            \
  }

QFUSE_DECLARE_TARGET(portable)
