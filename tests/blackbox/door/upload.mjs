// Puts the folder acme in Azurite's container `files`, with a token that is signed for the account.
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";

const grant = { sp: "cw", ss: "b", srt: "co", se: "2999-01-01T00:00:00Z", sv: "2019-12-12" };
const signed = ["acme", grant.sp, grant.ss, grant.srt, "", grant.se, "", "", grant.sv, ""];
const key = Buffer.from(process.env.AZURE_STORAGE_ACCOUNT_KEY, "base64");
const sig = createHmac("sha256", key).update(signed.join("\n")).digest("base64");

async function put(path, query, options) {
  const url = `http://127.0.0.1:10000/acme/files${path}?${new URLSearchParams({ ...grant, sig, ...query })}`;
  const response = await fetch(url, { method: "PUT", ...options });
  assert(response.ok, await response.text());
}

await put("", { restype: "container" });
for (const name of readdirSync("acme", { recursive: true })) {
  if (statSync(`acme/${name}`).isDirectory()) continue;
  const options = {
    headers: { "x-ms-blob-type": "BlockBlob" },
    body: readFileSync(`acme/${name}`),
  };
  await put(`/${name.split("/").map(encodeURIComponent).join("/")}`, {}, options);
}
