// The scheduler's JSON API.

import { session, signOut } from "./session.js";

const TIME_LIMIT_MS = 10000;
const FOLLOW_TIME_LIMIT_MS = 45000;

export const PAST_EVERY_END = 2 ** 40;

export class ApiError extends Error {
  /** `status` is HTTP's, or 0 if nothing answered. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether asking again may work. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

async function request(path, { query = {}, signal, token = session.token, body, headers }) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const timeLimit = AbortSignal.timeout(query.follow ? FOLLOW_TIME_LIMIT_MS : TIME_LIMIT_MS);
  let response;
  let json = null;
  try {
    response = await fetch(`api/v1/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: {
        Authorization: `Bearer ${token}`,
        ...(body && { "Content-Type": "application/json" }),
        ...headers,
      },
      cache: "no-store",
      signal: signal ? AbortSignal.any([signal, timeLimit]) : timeLimit,
    });
    if (response.ok) json = await response.json();
  } catch {
    throw new ApiError(0, "the scheduler is not answering");
  }
  if (response.ok || response.status === 304) return { json, tag: response.headers.get("ETag") };
  if (response.status === 401 && token === session.token)
    signOut("Your token has expired or was revoked. Sign in with a new one to go on where you were.");
  const failure = await response.json().catch(() => null);
  throw new ApiError(response.status, failure?.error?.message ?? `HTTP status ${response.status}`);
}

/** Options: `query`, `signal`, and a `token` other than the session's. */
export async function get(path, options = {}) {
  return (await request(path, options)).json;
}

export async function post(path, body = {}) {
  return (await request(path, { body })).json;
}

let lastMap = null;

/** Gives the very same object for as long as the map is unchanged. */
export async function getMap(signal) {
  const known = lastMap;
  const reply = await request("map", { signal, headers: known?.tag && { "If-None-Match": known.tag } });
  lastMap = reply.json ? reply : known;
  return lastMap.json;
}

/**
 * Finds the end of a long stream in a few reads, by doubling and then halving. `read(position)`
 * gives `{next, more}`, with `next` at most `position` if nothing lies there.
 */
export async function findEnd(read) {
  let low = 0;
  let high = PAST_EVERY_END;
  for (let position = 0; low < high; position = Math.min(low * 4, Math.floor((low + high) / 2))) {
    const { next, more } = await read(position);
    if (next <= position) high = position;
    else if (more) low = next;
    else return next;
  }
  return low;
}
