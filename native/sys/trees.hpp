#pragma once

#include <string>

#include "native/sys/files.hpp"

namespace berth::native {

/// Opens a folder that is not a symbolic link.
Expected<Fd> open_subfolder(int parent, const std::string& name);

std::vector<std::string> names_in(const Fd& folder);

/// Removes `name` with all that is in it, however deep or write-protected. It is safe for root on
/// a tree that `owner` may be changing: it follows no link, enters no mount and, unless the owner
/// is root, leaves alone the folders of anybody else.
void remove_tree(int parent, const std::string& name, uid_t owner);

}  // namespace berth::native
