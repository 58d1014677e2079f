#pragma once

// Protobuf reads two encodings in a row as one message, merged. So a large part that is at hand as
// bytes need not be parsed and copied to go into a record or an envelope.

#include <string>
#include <string_view>

namespace berth::core {

/// Appends bytes, or an encoded message, as the field with this number.
void append_field(std::string& message, int number, std::string_view value);

/// The encoding of a message that has only that field.
std::string as_field(int number, std::string_view value);

/// Removes the first field from an encoding that has only such fields, and returns its value.
std::string_view take_field(std::string_view& message);

}  // namespace berth::core
