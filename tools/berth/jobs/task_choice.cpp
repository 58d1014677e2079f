#include "tools/berth/jobs/task_choice.hpp"

#include "core/spec/training.hpp"

namespace berth::tools {

Expected<std::vector<TaskChoice>> choose_tasks(const pb::JobView& job, const std::string& wanted,
                                               const std::string& only_stage, bool only_begun) {
  const std::string task = job.spec().has_training() ? core::task_name(wanted) : wanted;
  const auto dash = task.rfind('-');
  const std::string stage = dash == std::string::npos ? only_stage : task.substr(0, dash);
  const auto index = parse_count(task.substr(dash + 1), UINT32_MAX);
  std::vector<TaskChoice> chosen;
  for (int position = 0; position < job.spec().groups_size(); ++position) {
    const auto& group = job.spec().groups(position);
    IndexRange indices{group.first_index(), group.count()};
    if ((!stage.empty() && stage != group.name()) ||
        (!task.empty() && (!index || *index - indices.first >= indices.count)))
      continue;
    if (!task.empty()) {
      indices = {static_cast<std::uint32_t>(*index), 1};
    } else if (only_begun) {
      // The first task is always asked for, so that someone else's job is refused.
      const auto& progress = job.status().groups(position);
      indices.count = progress.adopted().empty() ? std::max(1U, progress.opened())
                                                 : *progress.adopted().rbegin() + 1;
    }
    chosen.push_back({static_cast<std::uint32_t>(position), indices});
  }
  if (!chosen.empty()) return chosen;
  if (task.empty()) return fail("job {} has no stage {}", job.status().id(), stage);
  return fail("job {} has no task {}{}", job.status().id(), wanted,
              only_stage.empty() ? "" : " in stage " + only_stage);
}

}  // namespace berth::tools
