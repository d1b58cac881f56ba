// Calling the API.

export const root = document.documentElement.dataset.root;

const NO_ANSWER = { error: "The console did not answer.", state: "unknown" };

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export async function get(path, fields = {}) {
  try {
    const response = await fetch(`${root}${path}?${new URLSearchParams(fields)}`);
    return await response.json();
  } catch {
    return NO_ANSWER;
  }
}

// The answer is lines of JSON: any number of progress, and then the outcome. It is null if it was stopped.
export async function post(path, fields, key, onProgress) {
  const stopper = new AbortController();
  const headers = { "Content-Type": "application/json", Accept: "application/x-ndjson", "Idempotency-Key": key };
  try {
    const response = await fetch(root + path, { method: "POST", headers, body: JSON.stringify(fields), signal: stopper.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let text = "", piece; !(piece = await reader.read()).done; ) {
      const lines = (text + piece.value).split("\n");
      text = lines.pop();
      for (const line of lines.map((it) => JSON.parse(it))) {
        if (!("done" in line)) return line;
        onProgress(line, () => stopper.abort());
      }
    }
    return NO_ANSWER;
  } catch {
    return stopper.signal.aborted ? null : NO_ANSWER;
  }
}
