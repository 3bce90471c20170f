// A task's answers as a file for spreadsheets.

const COLUMNS = {
  filename: (image) => image.filename,
  label: (image) => image.label,
  score: (image) => image.score,
  zero_shot_label: (image) => image.zero_shot?.label,
  zero_shot_score: (image) => image.zero_shot?.score,
  given_label: (image) => image.example?.label,
  holdout: (image) => image.example?.holdout,
  image_id: (image) => image.image_id,
};
const BYTE_ORDER_MARK = "\ufeff"; // without which Excel misreads all but ASCII

function cell(value) {
  if (typeof value !== "string") return value ?? "";
  // Any client can choose a file name, and a spreadsheet would run one that starts like a formula.
  // It may also split at semicolons or tabs, whatever the quotes say.
  const inert = value.replace(/(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");
  return `"${inert.replaceAll('"', '""')}"`;
}

export function resultsCsv(images) {
  const rows = images.map((image) => Object.values(COLUMNS).map((read) => cell(read(image))));
  const lines = [Object.keys(COLUMNS), ...rows].map((row) => `${row.join(",")}\r\n`);
  return new Blob([BYTE_ORDER_MARK, ...lines], { type: "text/csv" });
}
