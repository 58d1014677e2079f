#pragma once

// Conditions on a node's attributes:
//
//   condition := all ("or" all)*
//   all       := test ("and" test)*
//   test      := "(" condition ")" | KEY ("=" | "!=") VALUE | KEY ["not"] "in" "(" VALUE, ... ")"
//
// A value with spaces or signs is quoted. A key can have several values on one node, or none: `=`
// holds if any is equal, and `!=` if none is.

#include <memory>
#include <string>
#include <string_view>

#include "base/failure.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// The attribute that every node has, with its name.
inline constexpr std::string_view kNodeAttribute = "node";

/// Checks an attribute that an operator sets.
Expected<> check_attribute(std::string_view key, std::string_view value);

/// The first value. Empty if the node has none.
const std::string& attribute_of(const pb::NodeStatus& node, std::string_view key);

class Constraint {
 public:
  /// An empty text, like a default Constraint, holds everywhere.
  static Expected<Constraint> parse(std::string_view text);

  [[nodiscard]] bool holds_on(const pb::NodeStatus& node) const;

 private:
  struct Term;
  class Parser;

  std::shared_ptr<const Term> root_;
};

}  // namespace berth::core
