// A client in JavaScript, from docs/protocol.md.
// Usage: npm install zeromq @msgpack/msgpack; node classify.mjs ENDPOINT PHOTO...
import { readFile } from "node:fs/promises";
import { decode, encode } from "@msgpack/msgpack";
import { Dealer } from "zeromq";

const [endpoint, ...photos] = process.argv.slice(2);
const socket = new Dealer({ immediate: true, linger: 0, sendTimeout: 10_000, receiveTimeout: 10_000 });
socket.connect(endpoint);

for (const [id, photo] of photos.entries()) {
  await socket.send([encode({ v: 1, id, op: "classify", format: "encoded", camera: "gate" }), await readFile(photo)]);
  let reply;
  do reply = decode((await socket.receive())[0]);
  while (reply.id !== id);
  console.log(photo, reply.result?.label ?? `${reply.error.code}: ${reply.error.message}`);
}
socket.close();
