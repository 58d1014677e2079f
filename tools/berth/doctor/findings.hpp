#pragma once

// What `berth doctor` looks at, and what it finds. No check leaves anything behind.

#include <cstdint>
#include <string>
#include <vector>

#include "config/daemon/daemon_config.hpp"

namespace berth::tools::doctor {

enum class Status : std::uint8_t { ok, skipped, warning, failure };

struct Finding {
  std::string check;
  Status status = Status::ok;
  std::string text;
  std::string remedy;  ///< Every finding but `ok` has one.
};

using Findings = std::vector<Finding>;

/// A daemon that is meant to run on this host.
template <class Config>
struct Configured {
  Config config;
  std::string file;          ///< Empty for the defaults.
  std::string how_to_start;  ///< A remedy.
  std::string how_to_debug;  ///< Where its log is.
};

using Scheduler = Configured<config::SchedulerConfig>;
using Node = Configured<config::NodeConfig>;

// host_checks.cpp
void check_kernel(Findings& findings);
void check_isolation(const config::NodeConfig& config, Findings& findings);
void check_limits(const Node& node, Findings& findings);
void check_programs(const config::NodeConfig& config, Findings& findings);

// device_checks.cpp
void check_devices(const Node& node, Findings& findings);

// file_checks.cpp
void check_state_folder(const std::string& folder, bool of_root_node, Findings& findings);
void check_certificate(const std::string& file, const std::string& how_to_renew,
                       Findings& findings);
/// Those that the authority in this folder has issued.
void check_issued_certificates(const std::string& folder, Findings& findings);

// daemon_checks.cpp
void check_scheduler(const Scheduler& scheduler, Findings& findings);
void check_node(const Node& node, Findings& findings);
/// The scheduler at BERTH_ADDRESS, with the caller's certificate.
void check_chosen_cluster(const std::string& address, Findings& findings);

/// Runs one of Berth's programs. Gives its standard output, or else its complaint.
Expected<std::string> ask_program(const std::string& name, std::vector<std::string> arguments);

/// Whether only the caller's rights stand in the way of reading it.
bool is_closed_to_us(const std::string& path);
inline constexpr const char* kAskRoot = "run 'sudo berth doctor'";

}  // namespace berth::tools::doctor
