/* The CANN runtime, as qfuse provides it. */
#pragma once

#include <stdio.h>

#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Reads the QFUSE_* settings. The path may be null, and is not used. */
aclError aclInit(const char* configPath);
aclError aclFinalize(void);
/* This thread's last error, or null. Asking clears it; the text lasts until this thread's next error. */
const char* aclGetRecentErrMsg(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
