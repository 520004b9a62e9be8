// Writes a request of the page as a command for a POSIX shell.

const inQuotes = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function curlFor({ path, body }, needsKey) {
  const parts = [
    `curl ${inQuotes(`${location.origin}/v1${path}`)}`,
    needsKey && '-H "Authorization: Bearer $TILETUNE_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${inQuotes(JSON.stringify(body))}`,
  ];
  return `${parts.filter(Boolean).join(" \\\n    ")}\n`;
}
