// Requests to the service.

export const JOBS = "/fine_tuning/jobs";
export const SWEEPS = "/fine_tuning/sweeps";
export const EVALUATIONS = "/evaluations";
export const LABELINGS = "/labelings";
export const ALIASES = "/aliases";
export const NO_ANSWER = { message: "The service is not answering.", code: "offline" };

/** Tells of "online", "offline", "locked" (the key was refused) and "changed" (this page has changed something). */
export const service = new EventTarget();
export const announce = (name) => service.dispatchEvent(new Event(name));

/** An error in the API's shape. Its `status` is 0 if no whole reply came. */
export class ApiError extends Error {
  constructor({ message, code = null, param = null, choices = null }, status) {
    super(message);
    Object.assign(this, { code, param, choices, status });
  }
}

/** Awaits a part of a request, and reports a broken connection as the service being offline. */
async function overTheNetwork(part) {
  try {
    return await part;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    announce("offline");
    throw new ApiError(NO_ANSWER, 0);
  }
}

export async function send(path, options) {
  const response = await overTheNetwork(fetch(`/v1${path}`, options));
  if (response.status === 401) announce("locked");
  if (!response.ok) throw new ApiError((await overTheNetwork(response.json())).error, response.status);
  announce("online");
  return response;
}

const receive = async (path, options) => overTheNetwork((await send(path, options)).json());

function posting(body, { signal, key } = {}) {
  const headers = { "content-type": "application/json", ...(key && { "idempotency-key": key }) };
  return { method: "POST", body: JSON.stringify(body), headers, signal };
}

export const get = (path, signal) => receive(path, { signal });
export const post = (path, body, options) => receive(path, posting(body, options));
export const put = (path, body) => receive(path, { ...posting(body), method: "PUT" });
export const remove = (path) => receive(path, { method: "DELETE" });
export const pathOf = (list, id) => `${list}/${encodeURIComponent(id)}`;

/** Adds the values that are not empty to a path, as its query. */
export function withQuery(path, values) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
  return query ? `${path}?${query}` : path;
}

/** Returns the first `limit` items of a list, in as many requests as that takes, and whether there are more. */
export async function getList(path, { limit = Infinity, ...query }, signal) {
  const items = [];
  while (true) {
    const place = { limit: Math.min(1000, limit - items.length), after: items.at(-1)?.id };
    const page = await get(withQuery(path, { ...query, ...place }), signal);
    items.push(...page.data);
    if (!page.has_more || items.length >= limit) return { items, hasMore: page.has_more };
  }
}

export function upload(content, name, signal) {
  const body = new FormData();
  body.append("file", content, name);
  return receive("/files", { method: "POST", body, signal });
}

/** Yields the data of each server-sent event in the reply to a POST. */
export async function* postForEvents(path, body, signal) {
  const response = await send(path, posting(body, { signal }));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const { value, done } = await overTheNetwork(reader.read());
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks.filter((each) => each.startsWith("data: {"))) {
      const data = JSON.parse(block.slice("data: ".length));
      if (data.error) throw new ApiError(data.error, response.status);
      yield data;
    }
  }
}
