#pragma once

#include <functional>

#include "devices/nvidia/nvml_session.hpp"
#include "devices/plugin.hpp"

namespace berth::devices {

/// NVIDIA GPUs and their MIG instances, as NVML reports them, or else nvidia-smi.
class NvidiaPlugin final : public Plugin {
 public:
  /// Whether the driver is loaded or its tool is installed.
  static bool is_present();

  pb::Discovery discover(const pb::Discover& request) override;
  bool watch() override { return nvml_.watch(); }

 private:
  Expected<nvidia::Survey> survey(const pb::Discover& request, const nvidia::Survey& in_proc);
  Expected<nvidia::Survey> survey_with_nvml(const pb::Discover& request,
                                            const nvidia::Survey& in_proc);
  /// Calls `read` unless `wiring_` is recent, from that source and of the same cards.
  void refresh_wiring(const nvidia::Survey& survey, std::string source,
                      const std::function<nvidia::Wiring()>& read);

  nvml::Session nvml_;
  bool nvml_tried_ = false;
  int rounds_without_nvml_ = 0;
  int troubled_rounds_ = 0;
  std::vector<std::string> addresses_in_proc_;

  nvidia::Survey last_;
  nvidia::Wiring wiring_;
  std::string wiring_source_;
  int wiring_age_ = 0;
};

}  // namespace berth::devices
