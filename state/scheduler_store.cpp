#include "state/scheduler_store.hpp"

#include "state/keys.hpp"

namespace berth::state {
namespace {

/// Adds the cluster's record to a new store, or the unfinished jobs' descriptions to the records.
Expected<OpenedStore> add_start_records(OpenedStore opened, const std::string& new_cluster_id,
                                        Descriptions descriptions) {
  std::vector<pb::Record>& records = opened.records;
  if (records.empty()) {
    core::Writes writes;
    auto& cluster = *core::put(writes).mutable_cluster();
    cluster.set_cluster_id(new_cluster_id);
    cluster.set_incarnation(1);
    records.push_back(writes.front().record);
    return opened.store->commit(writes).map([&] { return std::move(opened); });
  }
  if (descriptions == Descriptions::left_out) return opened;
  JobDescriptions stored(*opened.store);
  for (std::size_t i = 0, live = records.size(); i < live; ++i) {
    if (!records[i].has_job_status()) continue;
    auto parts = stored.read(core::JobId{records[i].job_status().id()});
    if (!parts) return tl::unexpected(parts.error());
    std::ranges::move(*parts, std::back_inserter(records));
  }
  return opened;
}

}  // namespace

Expected<std::vector<pb::Record>> JobDescriptions::read(core::JobId id) {
  auto job = jobs_.get(job_key(id));
  if (!job) return tl::unexpected(job.error());
  std::vector<pb::Record> parts;
  parts.push_back(std::move(*job).value_or(pb::Record()));
  const auto stages_files = [](const pb::GroupSpec& group) { return !group.files().empty(); };
  if (std::ranges::none_of(parts.back().job().spec().groups(), stages_files)) return parts;
  auto files = files_.get(files_key(id));
  if (!files) return tl::unexpected(files.error());
  parts.push_back(std::move(*files).value_or(pb::Record()));
  return parts;
}

Expected<OpenedStore> open_scheduler_store(const std::filesystem::path& folder,
                                           const std::string& new_cluster_id, Access access,
                                           Descriptions descriptions) {
  return Store::load(folder, access)
      .and_then([&](OpenedStore opened) {
        return add_start_records(std::move(opened), new_cluster_id, descriptions);
      })
      .map_error([&](const Failure& error) {
        if (error.code != Failure::Code::damaged)
          return fmt::format("cannot open {}: {}", folder.string(), error.message);
        return fmt::format(
            "the store {} is damaged ({}); it is left as it is, and running jobs "
            "go on; 'recover-inspect {}' says what to do",
            folder.string(), error.message, folder.parent_path().string());
      });
}

Expected<> add_missing_outcomes(Store& store) {
  const Store::View view(store);
  bool has_any = false;
  auto looked = view.scan(kOutcomePrefix, [&](const pb::Record&) {
    has_any = true;
    return false;
  });
  if (!looked || has_any) return looked;
  Batch outcomes;
  auto read = view.scan(kFinishedStatusPrefix, [&](const pb::Record& record) {
    core::Writes writes;
    auto& outcome = *core::put(writes).mutable_job_outcome();
    outcome.set_job(record.job_status().id());
    outcome.set_state(record.job_status().state());
    outcomes.add(writes);
    return true;
  });
  if (outcomes.empty()) return read;
  return store.commit(outcomes).and_then([&] { return read; });
}

}  // namespace berth::state
