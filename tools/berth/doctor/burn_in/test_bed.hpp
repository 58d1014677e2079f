#pragma once

// What the burn-in's checks share. Each of them has a file.

#include <string>
#include <vector>

#include "tools/berth/doctor/burn_in/probe.hpp"
#include "tools/berth/doctor/burn_in/trial.hpp"
#include "tools/berth/doctor/findings.hpp"

namespace berth::tools::doctor {

using Devices = std::vector<const pb::Device*>;

/// What the probe has found in a task that had this device, which is null if it had none.
struct Probed {
  const pb::Device* device = nullptr;
  ProbeReport report;
};

/// The node under test.
class TestBed {
 public:
  TestBed(client::Protocol& cluster, pb::NodeView node)
      : cluster_(cluster), node_(std::move(node)) {}

  [[nodiscard]] const pb::NodeView& node() const { return node_; }

  /// Why a job could not get all of the device now. Empty if it could.
  [[nodiscard]] std::string obstacle(const pb::Device& device) const;
  [[nodiscard]] Devices free_devices(const std::string& kind) const;

  [[nodiscard]] Trial start(const Trial::Job& job) const { return {cluster_, node_, job}; }

  /// A job whose tasks run the probe, which also tries every device file of the node.
  [[nodiscard]] Trial::Job probing(ProbeOrder order, std::size_t tasks) const;
  [[nodiscard]] Expected<std::vector<Probed>> results_of(Trial& trial) const;
  [[nodiscard]] Expected<std::vector<Probed>> probe(const Trial::Job& job) const;

  /// What is wrong with the files that a task opens, if it is to have just `allowed`.
  [[nodiscard]] std::vector<std::string> wrong_files(const Probed& task,
                                                     const Devices& allowed) const;

 private:
  client::Protocol& cluster_;
  pb::NodeView node_;
};

/// Whether CUDA is what drives them.
bool are_nvidias(const Devices& devices);

Finding not_tried(const std::string& check, const Failure& cause);

// access_checks.cpp
void check_access(const TestBed& bed, Findings& findings);
// share_check.cpp
Finding check_share(const TestBed& bed);
// all_reduce_check.cpp
Finding check_all_reduce(const TestBed& bed, const std::string& python);

}  // namespace berth::tools::doctor
