#pragma once

#include <vector>

#include "tools/recover-inspect/examine.hpp"

namespace berth::tools {

/// `owners` are the rows to show: the present owners, or a history.
void print_report(const Examined& examined, const std::vector<core::Ownership>& owners, bool json);

/// Every record, in Protobuf's JSON form.
void print_records(const std::vector<pb::Record>& records);

}  // namespace berth::tools
