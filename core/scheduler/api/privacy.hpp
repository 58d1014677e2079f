#pragma once

// What a user who is no admin may learn of another's job: its name, owner, state and resources.

#include "core/model/users.hpp"
#include "proto/wire.pb.h"

namespace berth::core {

/// Clears every field, at any depth, that is not listed as public. A new field is thus private.
void keep_public(google::protobuf::Message& message);

/// Takes what others' jobs have left in the view of a node out of it.
void hide_from(const Caller& caller, pb::NodeView& node);

}  // namespace berth::core
