// What is shown stands in the address, so that a view can be shared.

export const PERIODS = { "5m": "5 min", "15m": "15 min", "1h": "1 h", "6h": "6 h", "1d": "24 h" };

/** An array gives its name once for each of its items. */
export function parameters(query) {
  return new URLSearchParams(Object.entries(query).flatMap(([name, given]) => [given].flat().map((each) => [name, each])));
}

export const address = (view) => `#${parameters(view)}`;

/** Whatever the address lacks, or the declaration no longer has, gets its default. */
export function viewOf(hash, streams) {
  const asked = new URLSearchParams(hash.slice(1));
  const stream = streams.find(({ name }) => name === asked.get("stream")) ?? streams[0];
  const field = stream.keys.find((fields) => `${fields}` === `${asked.getAll("field")}`) ?? stream.keys[0];
  const key = asked.getAll("key");
  return {
    stream: stream.name,
    period: Object.hasOwn(PERIODS, asked.get("period")) ? asked.get("period") : "15m",
    field,
    key: key.length === field.length ? key : [],
    column: asked.getAll("column"), // each as "table.column"
  };
}
