#pragma once

// Turns valid messages into nearly valid ones, with numbers at their boundaries.

#include <google/protobuf/message.h>

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace berth::fuzz {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// The input's bytes decide for as long as they last, and then numbers that they have seeded.
class Choices {
 public:
  explicit Choices(std::string_view input) : input_(input), random_(seed_of(input)) {}

  std::size_t below(std::size_t count) {
    if (input_.empty()) return random_() % count;
    const auto byte = static_cast<unsigned char>(input_.front());
    input_.remove_prefix(1);
    return byte % count;
  }

  bool one_in(std::size_t count) { return below(count) == 0; }

  template <class Items>
  auto& among(Items& items) {
    return items[below(std::size(items))];
  }

 private:
  static std::uint64_t seed_of(std::string_view input) {
    std::uint64_t seed = 0;
    for (const char c : input) seed = (seed * 257) + static_cast<unsigned char>(c);
    return seed;
  }

  std::string_view input_;
  std::mt19937_64 random_;
};

/// Visits a message, and then each of those inside it.
inline void visit_parts(Message& message, const std::function<void(Message&)>& visit) {
  visit(message);
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr || field->is_map()) continue;
    if (!field->is_repeated()) visit_parts(*reflection.MutableMessage(&message, field), visit);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i)
      visit_parts(*reflection.MutableRepeatedMessage(&message, field, i), visit);
  }
}

/// Half of them are the ends of the number's type, and the rest lie at Berth's own limits.
template <class Number>
Number boundary(Choices& choices) {
  using Limits = std::numeric_limits<Number>;
  static constexpr std::array kEnds{Limits::lowest(), Limits::max(), static_cast<Number>(-1),
                                    Number{0}};
  static constexpr auto kLimits = std::to_array<std::int64_t>(
      {1, 2, 3, 100, 1000, 4096, 5000, 10'000, 20'000, 1 << 20, 4'000'000, 10'000'000'000,
       315'360'000'000, std::int64_t{1} << 52});
  if (choices.one_in(2)) return choices.among(kEnds);
  return static_cast<Number>(choices.among(kLimits) + (choices.one_in(4) ? 1 : 0));
}

inline void mutate_list(Message& message, const FieldDescriptor* field, Choices& choices) {
  const auto& reflection = *message.GetReflection();
  const int size = reflection.FieldSize(message, field);
  if (size > 0 && choices.one_in(3)) {
    reflection.RemoveLast(&message, field);
  } else if (field->message_type() != nullptr) {
    Message& added = *reflection.AddMessage(&message, field);
    if (size > 0) added.CopyFrom(reflection.GetRepeatedMessage(message, field, 0));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_UINT32) {
    reflection.AddUInt32(&message, field, boundary<std::uint32_t>(choices));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_UINT64) {
    reflection.AddUInt64(&message, field, boundary<std::uint64_t>(choices));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    reflection.AddString(&message, field,
                         size > 0 ? reflection.GetRepeatedString(message, field, 0) : "gpu0");
  }
}

inline void mutate_field(Message& message, const FieldDescriptor* field, Choices& choices) {
  static constexpr std::array kTexts{"",    "0",    "7",    "4Pi",   "cpu",
                                     "gpu", "gpu0", "node", "seats", "/"};
  const auto& reflection = *message.GetReflection();
  if (field->is_repeated()) {
    mutate_list(message, field, choices);
    return;
  }
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      reflection.SetInt32(&message, field, boundary<std::int32_t>(choices));
      break;
    case FieldDescriptor::CPPTYPE_INT64:
      reflection.SetInt64(&message, field, boundary<std::int64_t>(choices));
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      reflection.SetUInt32(&message, field, boundary<std::uint32_t>(choices));
      break;
    case FieldDescriptor::CPPTYPE_UINT64:
      reflection.SetUInt64(&message, field, boundary<std::uint64_t>(choices));
      break;
    case FieldDescriptor::CPPTYPE_ENUM:
      reflection.SetEnumValue(&message, field, boundary<std::int32_t>(choices));
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      reflection.SetDouble(
          &message, field,
          choices.one_in(3) ? std::numeric_limits<double>::quiet_NaN() : boundary<double>(choices));
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      reflection.SetBool(&message, field, !reflection.GetBool(message, field));
      break;
    case FieldDescriptor::CPPTYPE_STRING:
      reflection.SetString(&message, field, choices.among(kTexts));
      break;
    default:
      if (reflection.HasField(message, field)) {
        reflection.ClearField(&message, field);
      } else {
        reflection.MutableMessage(&message, field);
      }
  }
}

/// Changes one field, either in one place or wherever the message has it. The latter makes pairs
/// that meet in a sum or a quotient, such as a task's amount and its executor's.
inline void mutate(Message& message, Choices& choices) {
  std::vector<Message*> parts;
  visit_parts(message, [&](Message& part) { parts.push_back(&part); });
  Message& chosen = *choices.among(parts);
  const auto* type = chosen.GetDescriptor();
  if (type->field_count() == 0) return;
  const FieldDescriptor* field =
      type->field(static_cast<int>(choices.below(static_cast<std::size_t>(type->field_count()))));
  if (field->message_type() != nullptr || choices.one_in(3)) {
    mutate_field(chosen, field, choices);
    return;
  }
  for (Message* part : parts) {
    if (part->GetDescriptor() == type) mutate_field(*part, field, choices);
  }
}

}  // namespace berth::fuzz
