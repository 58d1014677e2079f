#include "actors/gateway/authenticator.hpp"

#include "host/caller_account.hpp"

namespace berth::actors {
namespace {

constexpr std::chrono::seconds kRereadInterval(1);

class AuthenticatorImpl final : public Authenticator::base {
 public:
  AuthenticatorImpl(caf::actor_config& config, AuthenticatorOwner owner, RevocationFiles files)
      : Authenticator::base(config),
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
    auto account = caller.remote || again ? host::look_up_caller(core::user_of(caller))
                                          : host::look_up_caller(caller.uid);
    if (!account) return core::failure(account.error().code, account.error().message);
    caller.name = std::move(account->name);
    caller.groups = std::move(account->groups);
    return std::nullopt;
  }

  void reread() {
    if (revocations_.reread()) send(owner_, Revoked{revocations_.serials()});
  }

  AuthenticatorOwner owner_;
  bool watches_;
  Revocations revocations_;
};

}  // namespace

Authenticator spawn_authenticator(caf::actor_system& system, AuthenticatorOwner owner,
                                  RevocationFiles files) {
  return vital(system.spawn<AuthenticatorImpl, caf::detached>(std::move(owner), std::move(files)));
}

}  // namespace berth::actors
