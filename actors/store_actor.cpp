#include "actors/store_actor.hpp"

#include <spdlog/spdlog.h>

namespace berth::actors {

StoreActor spawn_store_actor(caf::actor_system& system, std::shared_ptr<state::Store> store,
                             StoreOwner owner, AfterCommit after_commit) {
  return vital(system.spawn<caf::detached>(
      [store = std::move(store), owner = std::move(owner), after_commit = std::move(after_commit)](
          StoreActor::pointer self) -> StoreActor::behavior_type {
        return {[=](const Commit& commit) {
          if (const auto written = store->commit(commit.writes); !written) {
            die("cannot write to the store: " + written.error().message);
          }
          self->send(owner, Synced{});
          if (const auto tidied =
                  after_commit ? after_commit(commit.writes) : state::StoreResult<>();
              !tidied) {
            spdlog::error("cannot tidy the store: {}", tidied.error().message);
          }
        }};
      }));
}

}  // namespace berth::actors
