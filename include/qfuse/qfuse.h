// All of qfuse's C++ API. Programs written against it keep compiling with later versions, but must be rebuilt for
// each: only the CANN C API is a stable binary interface. Structs may gain fields at their end, so name the
// fields of options, and take none apart with a structured binding.
#pragma once

#include "qfuse/calibration.h"
#include "qfuse/communicator.h"
#include "qfuse/context.h"
#include "qfuse/error.h"
#include "qfuse/fused.h"
#include "qfuse/info.h"
#include "qfuse/linear.h"
#include "qfuse/norm.h"
#include "qfuse/quantized.h"
#include "qfuse/view.h"
