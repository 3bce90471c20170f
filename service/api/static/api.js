// Requests to the server that served this page.

const KEY = "clipshift-key";

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export const taskPath = (...parts) => ["tasks", ...parts].map(encodeURIComponent).join("/");

export async function request(method, path, body) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new ApiError(0, "unreachable", "The server cannot be reached.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({})); // a proxy may answer in HTML
  const message = error?.message ?? `The server answered ${response.status}.`;
  throw new ApiError(response.status, error?.code, message);
}

export async function json(method, path, body) {
  return (await request(method, path, body)).json();
}

export function imageForm(files, fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  for (const file of files) form.append("images", file);
  return form;
}
