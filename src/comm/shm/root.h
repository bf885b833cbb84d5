// A root is the text by which the ranks of one host find each other.
#pragma once

#include <string>
#include <string_view>

namespace qfuse::comm {

// One that no other group has. It also says where and by whom it was made.
std::string new_root();

// The name of the socket at which this root's ranks meet. Throws if another host or user made the root.
std::string meeting_place(std::string_view root);

}  // namespace qfuse::comm
