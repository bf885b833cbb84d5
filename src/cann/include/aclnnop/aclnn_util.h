/* For the vendor's own operator headers, which some of its examples include from their source tree. */
#pragma once

#define ACLNN_API __attribute__((visibility("default")))
