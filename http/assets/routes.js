// Addresses within the page. They follow the '#', so the server never sees them.

function address(path, query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path}${text && `?${text}`}`;
}

export const mapAddress = (query) => address("", query);
export const nodeAddress = (name) => address(`nodes/${encodeURIComponent(name)}`);
export const queuesAddress = () => address("queues");
export const jobsAddress = (query) => address("jobs", query);
export const jobAddress = (id) => address(`jobs/${id}`);

/** `#/jobs/7?a=b` gives the section "jobs", the name "7" and the query {a: "b"}. */
export function currentRoute() {
  const [, section = "", name = "", query = ""] =
    location.hash.match(/^#\/?([^/?]*)\/?([^?]*)\??(.*)$/) ?? [];
  const route = { section, name, query: Object.fromEntries(new URLSearchParams(query)) };
  try {
    return { ...route, name: decodeURIComponent(name) };
  } catch {
    return route;
  }
}

/** Records a view's filters in the address, without opening the view anew. */
export function rewriteAddress(hash) {
  history.replaceState(history.state, "", hash);
}
