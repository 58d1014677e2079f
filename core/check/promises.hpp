#pragma once

// The checker of the five promises. It judges a cluster that has come to rest by what clients, jobs
// and the injector of faults saw, and holds the stores to that.
// Times are wall-clock milliseconds, as in the stores.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/amounts.hpp"
#include "core/model/ids.hpp"
#include "proto/records.pb.h"

namespace berth::core {

struct Period {
  std::int64_t from = 0;
  std::int64_t to = 0;
};

/// A job id that a client was given.
struct Acknowledgement {
  std::string request;  ///< Unique to the submission, and also the job's name.
  JobId job{};
  std::int64_t at = 0;
};

/// Throughout `when`, these devices opened for a container and all others did not.
struct Access {
  Period when;
  std::set<std::string> opened;
};

/// One start of a container, as its process saw it.
struct Run {
  ContainerId id;
  std::string request;  ///< The submission whose command it ran.
  std::string node;
  Period alive;
  std::map<std::string, std::int64_t> shares;  ///< By device: what it was told is its own.
  std::vector<Access> access;
  std::optional<int> exit_code;  ///< Unset if it was killed.
  bool stored_first = true;      ///< False if its node's store was seen to lack it as it started.
  bool in_gang = false;
  std::map<std::string, std::int64_t>
      peers_shares;  ///< The other devices that it was told it may open.
};

/// A clean-up of a device, which `container` has left to be done.
struct CleanUp {
  ContainerId container;
  std::string node;
  std::string device;
  std::int64_t at = 0;
};

/// Something done to the cluster that the promises allow to have an effect. Crashes of daemons and
/// faults of the network are not among these: they excuse nothing.
struct Incident {
  enum class Kind : std::uint8_t {
    silence,  ///< The scheduler did not hear from `node` during `when`.
    pause,    ///< The scheduler did not run during `when`, which therefore is nobody's silence.
    reboot,   ///< `node` lost its processes.
    node_store_lost,  ///< Only its folders and its kernel tell `node` what runs.
    devices_unseen,   ///< `node` had no stored device numbers, and no plugin gave any, in `when`.
    shim_killed,      ///< Nothing can learn the exit code of `container`.
    rules_tampered,   ///< Those of `container` were wrong, and due for repair by the end of `when`.
    cancel,           ///< A user asked to end `job`.
    restore,          ///< At the end of `when`, the scheduler went back to a backup from its start.
    release,          ///< An admin let `job` run after a restore.
  };

  Kind kind{};
  Period when;
  std::string node;
  ContainerId container;
  JobId job{};
};

struct StoreCopy {
  std::string name;
  std::vector<pb::Record> records;
};

struct Observations {
  Duration lost_after{0};
  bool preemption = false;
  std::vector<Acknowledgement> acknowledged;
  std::vector<Run> runs;
  std::vector<CleanUp> clean_ups;
  std::vector<Incident> incidents;
  std::vector<pb::Record> scheduler_records;  ///< All of them, at the end.
  std::vector<StoreCopy> other_stores;        ///< Any whole store, at any time.
};

struct Breach {
  int promise = 0;
  std::string what;
};

/// "promise 1: ..."
std::string to_string(const Breach& breach);

/// Every breach, in the order of the promises.
std::vector<Breach> find_breaches(const Observations& seen);

}  // namespace berth::core
