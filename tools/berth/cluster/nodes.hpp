#pragma once

#include <string>

#include "proto/wire.pb.h"

namespace berth::tools {

/// Returns the table that `berth nodes` prints, with the warnings below it.
std::string nodes_text(const pb::NodeList& nodes);

}  // namespace berth::tools
