#include "actors/scheduler/store_verifier.hpp"

#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "actors/own_thread.hpp"

namespace berth::actors {
namespace {

using Clock = std::chrono::steady_clock;
using Verifier = caf::typed_actor<caf::reacts_to<Tick>>;

/// By then the nodes and the waiting clients have been served.
constexpr std::chrono::seconds kFirstPause(2);
constexpr std::chrono::minutes kShortestPause(1);
constexpr std::chrono::hours kLongestPause(6);
/// Between those bounds, verifying takes a thousandth of the time whatever the store's size.
constexpr int kPauseFactor = 1000;
constexpr int kNiceness = 10;

Verifier::behavior_type verifier(Verifier::pointer self,
                                 const std::shared_ptr<state::Store>& store) {
  ::setpriority(PRIO_PROCESS, static_cast<id_t>(::gettid()), kNiceness);
  self->delayed_send(self, kFirstPause, Tick{});
  return {[=](Tick) {
    const auto began = Clock::now();
    if (store->damage().empty()) {
      if (const auto sound = store->verify(); !sound && store->damage().empty())
        spdlog::warn("cannot verify the store: {}", sound.error().message);
    }
    const auto pause = std::clamp<Clock::duration>(kPauseFactor * (Clock::now() - began),
                                                   kShortestPause, kLongestPause);
    self->delayed_send(self, std::chrono::ceil<std::chrono::seconds>(pause), Tick{});
  }};
}

}  // namespace

void spawn_store_verifier(caf::actor_system& system, const std::shared_ptr<state::Store>& store) {
  store->on_damage([state_dir = store->folder().parent_path().string()](const std::string& what) {
    spdlog::error(
        "the store is damaged ({}); running jobs go on, and 'recover-inspect {}' says what to do",
        what, state_dir);
  });
  vital(spawn_on_own_thread<Verifier::pointer>(
      system, [store](Verifier::pointer self) { return verifier(self, store); }));
}

}  // namespace berth::actors
