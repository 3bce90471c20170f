// Requests to the server that served this page.

const KEY_ITEM = "clipshift-key";

/** Kept until the tab closes. It emits "refused" when the server wants another. */
class Key extends EventTarget {
  get value() {
    return sessionStorage.getItem(KEY_ITEM) ?? "";
  }

  set value(value) {
    sessionStorage.setItem(KEY_ITEM, value);
  }
}

export const key = new Key();

export class ApiError extends Error {
  constructor(message, code, status) {
    super(message);
    Object.assign(this, { code, status });
  }
}

/** Refusals name a place in the JSON, which means nothing to someone who filled in a form. */
function forPeople(message) {
  const sentence = message.replace(
    /(^|; )(body|classes|template|merge|options|name|text)(\.[\w.]+)?: /g,
    "$1",
  );
  return sentence[0].toUpperCase() + sentence.slice(1).replace(/(?<![.?])$/, ".");
}

async function refusal(response) {
  const { error } = await response.json().catch(() => ({})); // a proxy may answer in HTML
  const message = error?.message ?? `The server answered ${response.status}.`;
  return new ApiError(
    error?.code === "invalid_request" ? forPeople(message) : message,
    error?.code,
    response.status,
  );
}

/** `body` is a form, a file, or anything else to send as JSON. */
export async function request(method, path, { body, signal } = {}) {
  const headers = key.value ? { Authorization: `Bearer ${key.value}` } : {};
  if (body && !(body instanceof FormData || body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(path, { method, headers, body, signal }).catch((error) => {
    throw error.name === "AbortError"
      ? error
      : new ApiError("The server cannot be reached.", "unreachable");
  });
  if (response.ok) return response;
  if ([401, 403].includes(response.status) && (key.value || response.status === 401)) {
    key.dispatchEvent(new Event("refused"));
  }
  throw await refusal(response);
}

export async function json(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json();
}
