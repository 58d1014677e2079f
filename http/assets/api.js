// The scheduler's JSON API.

import { dropToken, session } from "./session.js";

const TIME_LIMIT_MS = 10000;
const FOLLOW_TIME_LIMIT_MS = 45000;
const TOKEN_ID_BYTES = 6;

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

async function request(path, { query = {}, signal, token = session.token, body, headers, method }) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const timeLimit = AbortSignal.timeout(query.follow ? FOLLOW_TIME_LIMIT_MS : TIME_LIMIT_MS);
  let response;
  let json = null;
  try {
    response = await fetch(`api/v1/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`, {
      method: method ?? (body ? "POST" : "GET"),
      keepalive: method === "DELETE", // A sign-out goes through even if the tab is closed at once.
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
    dropToken("Your token has expired or was revoked. Sign in with a new one to go on where you were.");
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

/** A token's id is the beginning of its SHA-256. */
async function idOf(token) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(token));
  return [...new Uint8Array(digest, 0, TOKEN_ID_BYTES)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Has a token revoke itself. Returns what the user must do if it may still be valid, or "". */
export async function revoke(token) {
  let id = "ID";
  try {
    id = await idOf(token);
    await request(`tokens/${id}`, { token, method: "DELETE" });
  } catch (error) {
    if (error.status !== 401 && error.status !== 404)
      return `This browser has forgotten a token that it could not revoke. To end it, run: berth token revoke ${id}`;
  }
  return "";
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
