// The whole of Trestle's worker protocol, which docs/protocol.md describes.
import { randomUUID } from "node:crypto";
import { decode, encode } from "@msgpack/msgpack";
import { connect, headers } from "@nats-io/transport-node";

const pulseMs = 500;
const offerMs = 30_000;
const headerRoom = 2048;

/**
 * Registers an op and answers its channel. Compute gets {op, node, attrs, args}, and returns
 * a list of tensors or a promise of one. Draining the connection that this returns stops the worker.
 */
export async function serve(server, op, compute) {
  const nats = await connect({ servers: server, maxReconnectAttempts: -1 });
  const registered = decode((await nats.request("trestle.register", encode(op), { timeout: 60_000 })).data);
  if (registered.error) {
    await nats.close();
    throw new Error(registered.error.message);
  }
  const { subject, roll_call: rollCall, queue } = registered;
  nats.subscribe(rollCall, { queue, callback: () => {} });
  nats.subscribe(subject, { queue, callback: (error, request) => error || answer(nats, request, compute).catch(console.error) });
  await nats.flush();
  return nats;
}

async function answer(nats, request, compute) {
  const pulses = setInterval(() => nats.isClosed() || request.respond(), pulseMs);
  let body;
  try {
    body = encode({ retvals: await compute(decode(await wholeBody(nats, request))) });
  } catch (error) {
    body = encode({ error: { message: String(error?.message ?? error) } });
  } finally {
    clearInterval(pulses);
  }
  respond(nats, request, body);
}

// wholeBody fetches a request that was too large for one message.
async function wholeBody(nats, request) {
  const token = request.headers?.get("Trestle-Parts");
  if (!token) return request.data;
  const body = new Uint8Array(Number(request.headers.get("Trestle-Size")));
  for (let offset = 0; offset < body.length; ) {
    const { data } = await nats.request(`trestle.parts.${token}`, String(offset), { timeout: offerMs });
    body.set(data, offset);
    offset += data.length;
  }
  return body;
}

// respond sends a body, or if it is too large offers it for the executor to fetch in parts.
function respond(nats, request, body) {
  const partSize = nats.info.max_payload - headerRoom;
  if (body.length <= partSize) {
    request.respond(body);
    return;
  }
  const token = randomUUID();
  const expiry = setTimeout(() => offer.unsubscribe(), offerMs).unref();
  const offer = nats.subscribe(`trestle.parts.${token}`, {
    callback: (error, ask) => {
      if (error) return;
      const offset = Number(ask.string());
      ask.respond(body.subarray(offset, offset + partSize));
      expiry.refresh();
      if (offset + partSize >= body.length) {
        clearTimeout(expiry);
        offer.unsubscribe();
      }
    },
  });
  const notice = headers();
  notice.set("Trestle-Parts", token);
  notice.set("Trestle-Size", String(body.length));
  request.respond(encode({}), { headers: notice });
}
