// All of qfuse's C++ API. Programs written against it keep compiling with later versions, but must be rebuilt for
// each: only the CANN C API is a stable binary interface. Name the fields of option structs, which may gain more.
#pragma once

#include "qfuse/calibration.h"
#include "qfuse/communicator.h"
#include "qfuse/context.h"
#include "qfuse/error.h"
#include "qfuse/info.h"
#include "qfuse/linear.h"
#include "qfuse/norm.h"
#include "qfuse/quantized.h"
#include "qfuse/view.h"
