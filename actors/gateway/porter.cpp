#include "actors/gateway/porter.hpp"

#include <spdlog/spdlog.h>

#include <sstream>

#include "native/files.hpp"
#include "native/users.hpp"

namespace berth::actors {
namespace {

constexpr std::chrono::seconds kRereadInterval(1);

class PorterImpl final : public Porter::base {
 public:
  PorterImpl(caf::actor_config& config, PorterOwner owner, std::string revoked_file)
      : Porter::base(config), owner_(std::move(owner)), file_(std::move(revoked_file)) {}

  behavior_type make_behavior() override {
    if (!file_.empty()) send(this, Tick{});
    return {
        [this](Admission& admission) {
          if (admission.caller.remote) {
            reread();
            admission.revoked = revoked_.contains(admission.serial);
          } else if (const auto account = native::find_account(admission.caller.uid)) {
            admission.caller.name = account->name;
          }
          send(owner_, std::move(admission));
        },
        [this](Tick) {
          reread();
          delayed_send(this, kRereadInterval, Tick{});
        },
    };
  }

 private:
  void reread() {
    auto text = native::read_file(file_);
    if (text == last_read_) return;
    last_read_ = std::move(text);
    if (!last_read_) {
      spdlog::error("{}; the last list of revoked certificates stays in force", last_read_.error());
      return;
    }
    revoked_.clear();
    std::istringstream lines(*last_read_);
    for (std::string serial, rest; lines >> serial; std::getline(lines, rest))
      revoked_.insert(serial);
    send(owner_, Revoked{revoked_});
  }

  PorterOwner owner_;
  std::string file_;
  native::Result<std::string> last_read_;
  std::set<std::string> revoked_;
};

}  // namespace

Porter spawn_porter(caf::actor_system& system, PorterOwner owner, std::string revoked_file) {
  return vital(system.spawn<PorterImpl, caf::detached>(std::move(owner), std::move(revoked_file)));
}

}  // namespace berth::actors
