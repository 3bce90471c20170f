// Numbers and labels as people read them.

export const number = (n) => n.toLocaleString("en");
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
export const labelText = (label) => label ?? "None of these";

/** Never rounds up to 100%, which would claim that nothing is wrong. */
export const percent = (share) => `${Math.min(Math.round(100 * share), share < 1 ? 99 : 100)}%`;

/** Rounded outwards, so that it claims no more than was measured. */
export const interval = ({ low, high }) => `${Math.floor(100 * low)}–${Math.ceil(100 * high)}%`;

export const fileSize = (bytes) =>
  bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
export const moment = (iso) =>
  new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
export const imageName = (image) => image.filename ?? `Image ${image.image_id.slice(0, 8)}`;
