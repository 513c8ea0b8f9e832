// This worker computes the op RunningMax for the deployment at TRESTLE_SERVER.
import { serve } from "./trestle.js";

await serve(process.env.TRESTLE_SERVER, { signature: "RunningMax(x: float32) -> (y: float32)", shapes: ["x"] }, ({ args: [x] }) => {
  const values = new Float32Array(new Uint8Array(x.data).buffer); // a copy, since the bytes may not be aligned
  if (values.some(Number.isNaN)) throw new Error("NaN has no maximum");
  for (let i = 1; i < values.length; i++) values[i] = Math.max(values[i], values[i - 1]);
  return [{ dtype: "float32", shape: x.shape ?? [], data: new Uint8Array(values.buffer) }];
});
console.log("ready");
