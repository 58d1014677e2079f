#pragma once

// What makes a gang a training run: its paths, and the variables by which its tasks find each
// other.

#include <span>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "core/spec/frameworks.hpp"
#include "proto/records.pb.h"
#include "proto/wire.pb.h"

namespace berth::core {

inline constexpr const char* kChief = "chief";
inline constexpr const char* kWorker = "worker";
inline constexpr const char* kParameterServer = "ps";
inline constexpr const char* kTensorBoard = "tensorboard";

/// Also checks the duties of a gang that is no training run.
Expected<> check_training(const pb::JobSpec& spec);

/// The job's paths with their defaults filled in. They are the same for every attempt.
pb::Training paths_of(const pb::JobSpec& spec, std::uint64_t job);

/// Replaces %input_path%, %checkpoint_path% and %saved_model_path%. In a script for a shell, a
/// value that is not plain is replaced by a variable that holds it, so that it is never read as
/// code. A placeholder with no value stays.
std::vector<std::string> fill_placeholders(std::vector<std::string> command,
                                           const pb::Training& paths);

/// For the task `own` of a gang whose tasks are `all`, in order. Each is NAME=VALUE.
std::vector<std::string> training_variables(const pb::JobSpec& spec, const pb::Assignment& own,
                                            std::span<const pb::Assignment* const> all);

/// The most that filled placeholders, paths and `training_variables` add to the launch of any one
/// task. Nothing is filled in to find it.
std::size_t most_added_bytes(const pb::JobSpec& spec);

/// "ROLE-INDEX" with Submarine's "master" read as "chief".
std::string task_name(std::string_view name);

/// The text as one part of a DNS name: lower case, with '-' for all but letters and digits.
std::string dns_label(std::string_view text);

/// "HOST:PORT"
std::string address_of(const std::string& host, std::uint32_t port);

/// A link's URL, split around the task that it names.
struct LinkParts {
  std::string scheme;
  std::string task;
  std::string rest;
};

Expected<LinkParts> split_link(const std::string& url);

/// TensorBoard's address and the job's links, with labels, for the tasks that run.
std::vector<std::pair<std::string, std::string>> links_of(const pb::JobView& job);

}  // namespace berth::core
