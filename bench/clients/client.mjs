// Takes a URL, credentials and a count. Prints the seconds of each call, or one call's body.

import { once } from "node:events";
import { get } from "node:https";

const [url = "", authorization, calls] = process.argv.slice(1);
for (let left = Number(calls); left > 0; left -= 1) {
  const start = performance.now();
  const request = get(url, { headers: { authorization, connection: "close" } });
  const [response] = await once(request, "response");
  if (response.statusCode !== 200) throw new Error(`the answer is ${response.statusCode}`);
  for await (const chunk of response) if (calls === "1") process.stdout.write(chunk);
  console.log((performance.now() - start) / 1000);
}
