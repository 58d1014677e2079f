#pragma once

#include <functional>
#include <set>

#include "devices/nvidia/nvml_session.hpp"
#include "devices/nvidia/smi_tool.hpp"
#include "devices/plugin.hpp"

namespace berth::devices {

/// NVIDIA GPUs and their MIG instances, as NVML reports them, or else nvidia-smi.
class NvidiaPlugin final : public Plugin {
 public:
  /// Whether the driver is loaded or its tool is installed.
  static bool is_present();

  pb::Discovery discover(const pb::Discover& request) override;
  bool watch() override { return nvml_.events().wait(); }

  [[nodiscard]] Expected<MemoryByProcess> memory_by_process(
      const pb::DeviceWork& work) const override;
  [[nodiscard]] Expected<> limit_memory(const pb::DeviceWork& work) const override {
    return nvml_.limit_memory(work);
  }

 private:
  using Roster = std::span<const pb::FoundDevice>;

  /// Closes NVML where it has to look for the cards anew.
  void close_nvml_if_due(const pb::Discover& request, const nvidia::Survey& in_proc);
  Expected<nvidia::Survey> survey(const pb::Discover& request, Roster roster);
  Expected<nvidia::Survey> survey_with_smi(const pb::Discover& request, Roster roster,
                                           const std::string& why);
  Expected<nvidia::Survey> survey_with_nvml(const pb::Discover& request, Roster roster);
  Expected<nvidia::Survey> survey_beside_drained(const pb::Discover& request, Roster roster);
  Expected<nvidia::Survey> open_and_survey(nvml::Session::Attach attach,
                                           const pb::Discover& request, Roster roster);
  /// Calls `read` unless `wiring_` is recent, from that source and of the same cards.
  void refresh_wiring(const nvidia::Survey& survey, std::string source,
                      const std::function<nvidia::Wiring()>& read);

  nvml::Session nvml_;
  nvidia::Smi smi_;
  bool nvml_tried_ = false;
  int rounds_without_nvml_ = 0;
  int troubled_rounds_ = 0;
  std::vector<std::string> addresses_in_proc_;

  std::set<std::string> let_go_;  // The ids of cards.
  bool nvml_opens_all_ = false;   // It cannot stay open and leave one card alone.
  bool needs_restart_ = false;

  nvidia::Survey last_;
  nvidia::Wiring wiring_;
  std::string wiring_source_;
  int wiring_age_ = 0;
};

}  // namespace berth::devices
