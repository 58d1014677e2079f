#include "actors/gateway/porter.hpp"

#include "host/standing.hpp"

namespace berth::actors {
namespace {

constexpr std::chrono::seconds kRereadInterval(1);

class PorterImpl final : public Porter::base {
 public:
  PorterImpl(caf::actor_config& config, PorterOwner owner, RevocationFiles files)
      : Porter::base(config),
        owner_(std::move(owner)),
        watches_(!files.list.empty()),
        revocations_(std::move(files)) {}

  behavior_type make_behavior() override {
    if (watches_) send(this, Tick{});
    return {
        [this](Admission& admission) {
          admission.refusal = complete(admission.caller, admission.again);
          send(owner_, std::move(admission));
        },
        [this](Tick) {
          reread();
          delayed_send(this, kRereadInterval, Tick{});
        },
    };
  }

 private:
  /// Returns the refusal, if there is one.
  std::optional<pb::Envelope> complete(core::Caller& caller, bool again) {
    if (caller.remote) {
      reread();
      if (revocations_.serials().contains(caller.certificate)) {
        return core::failure(pb::Failure::DENIED,
                             fmt::format("the certificate of {}{} is revoked",
                                         caller.node ? "node " : "", caller.name));
      }
      if (caller.node) return std::nullopt;
    }
    auto standing = caller.remote || again ? host::standing_of(core::user_of(caller))
                                           : host::standing_of(caller.uid);
    if (!standing) return core::failure(standing.error().code, standing.error().message);
    caller.name = std::move(standing->name);
    caller.groups = std::move(standing->groups);
    return std::nullopt;
  }

  void reread() {
    if (revocations_.reread()) send(owner_, Revoked{revocations_.serials()});
  }

  PorterOwner owner_;
  bool watches_;
  Revocations revocations_;
};

}  // namespace

Porter spawn_porter(caf::actor_system& system, PorterOwner owner, RevocationFiles files) {
  return vital(system.spawn<PorterImpl, caf::detached>(std::move(owner), std::move(files)));
}

}  // namespace berth::actors
