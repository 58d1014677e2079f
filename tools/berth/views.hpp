#pragma once

// How the CLI shows what the scheduler says: core/views/ for programs, text_views.cpp for people.

#include <string>
#include <vector>

#include "client/include/berth/client.hpp"
#include "core/views/jobs.hpp"
#include "core/views/nodes.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"

namespace berth::tools {

using views::capacity_of;
using views::count_devices;
using views::DeviceCount;
using views::draft_json;
using views::drain_of;
using views::endpoints_json;
using views::event_json;
using views::is_held;
using views::node_state;
using views::nodes_json;
using views::Owner;
using views::owners_of;
using views::takes_work;

views::Viewer this_host();

// Those of core/views/, as seen from this host.
std::string reason_of(const pb::JobStatus& status);
std::string reason_of(const pb::JobView& job);
Json job_summary_json(const pb::JobView& job);
Json job_json(const pb::JobView& job);
Json devices_json(const pb::NodeList& nodes);

/// A `draft_json` as a job file.
std::string draft_text(const Json& draft);

/// As it would be typed into a shell.
std::string shell_word(const std::string& word);

/// "job 12 failed: exited with code 3"
std::string outcome_sentence(const pb::JobStatus& status);
std::string outcome_sentence(const JobInfo& job);

// What follows "job 12" or "it".
std::string files_sentence(std::uint64_t job);
inline constexpr std::string_view kCutSentence = "wrote output of which its node has not kept all";

std::string jobs_text(const std::vector<pb::JobView>& jobs);
std::string job_text(const pb::JobView& job);
std::string nodes_text(const pb::NodeList& nodes);
std::string devices_text(const pb::NodeList& nodes);

}  // namespace berth::tools
