// Writes a request of the page as a Python program that runs as it is copied.

export function literal(value, indent = "") {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value); // a JSON string is a Python string too
  const inner = `${indent}    `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Object.entries(value).map(
    ([name, item]) => (Array.isArray(value) ? "" : `${literal(name)}: `) + literal(item, inner),
  );
  const line = open + items.join(", ") + close;
  if (line.length <= 72 && !line.includes("\n")) return line;
  return `${open}\n${items.map((item) => `${inner}${item},\n`).join("")}${indent}${close}`;
}

/** Returns a program that posts a body, and prints `shown`, which is an expression of its `reply`. */
export function pythonFor({ path, body, shown }, needsKey) {
  const imports = needsKey ? "import os\n\nimport httpx" : "import httpx";
  const key = needsKey ? `\napi.headers["Authorization"] = "Bearer " + os.environ["TILETUNE_API_KEY"]` : "";
  return `${imports}

api = httpx.Client(base_url="${location.origin}/v1", timeout=None)${key}
body = ${literal(body)}
reply = api.post("${path}", json=body).raise_for_status().json()
print(${shown})
`;
}
