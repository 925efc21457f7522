// Scores two rows over HTTP, with Node 18 or later and no packages.
// Usage: node predict.mjs [http://HOST:PORT]
const server = process.argv[2] ?? "http://localhost:8501";
const token = process.env.NIGHTGATE_TOKEN;

const response = await fetch(`${server}/v1/models/churn:predict`, {
  method: "POST",
  headers: token ? { Authorization: `Bearer ${token}` } : {},
  body: JSON.stringify({
    instances: [
      { plan: "basic", months: 2 },
      { plan: "pro", months: null },
    ],
  }),
  signal: AbortSignal.timeout(5000),
});
const { predictions, error } = await response.json();
if (!response.ok) throw new Error(`${response.status}: ${error}`);

console.log(JSON.stringify({ version: response.headers.get("X-Model-Version"), predictions }));
