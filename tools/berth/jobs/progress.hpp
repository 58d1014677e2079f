#pragma once

#include "client/include/berth/client.hpp"

namespace berth::tools {

/// Until the job has ended, keeps one line on standard error up to date with each of its roles or
/// stages. It does nothing unless that is a terminal and the job has several tasks.
void show_progress(Client& client, JobId job);

}  // namespace berth::tools
