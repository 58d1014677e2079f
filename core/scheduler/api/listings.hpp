#pragma once

#include "core/scheduler/explain/explainer.hpp"
#include "core/scheduler/lifecycle/endpoints.hpp"

namespace berth::core {

/// Answers from memory what is asked about the cluster as it is now, with only what the caller may
/// see. It changes nothing.
class Listings {
 public:
  Listings(const Explainer::Sources& sources, const Endpoints& endpoints,
           const Statistics& statistics)
      : view_(sources.view), sources_(sources), endpoints_(endpoints), statistics_(statistics) {}

  [[nodiscard]] pb::Envelope unfinished_jobs(const Query& query) const;
  [[nodiscard]] pb::Envelope nodes(const Query& query) const;
  [[nodiscard]] pb::Envelope queues(const Query& query) const;
  [[nodiscard]] pb::Envelope endpoints(const Query& query) const;
  [[nodiscard]] pb::Envelope usage(const Query& query) const;
  [[nodiscard]] pb::Envelope stats(const Query& query) const;

  /// Fills in `query.live`, if the query is about an unfinished job.
  void add_live_view(Query& query) const;

 private:
  const ClusterView& view_;
  const Explainer::Sources& sources_;
  const Endpoints& endpoints_;
  const Statistics& statistics_;
};

/// The node as an admin sees it.
pb::NodeView view_of(const ClusterView& view, const NodeEntry& node);

}  // namespace berth::core
