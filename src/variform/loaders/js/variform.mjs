// Runs models that Variform has compiled with `--target web`, in browsers, workers and Node.

import { DeviceError, InputError, LoadError } from "./errors.mjs";
import { env, InferenceSession } from "./session.mjs";
import { Tensor } from "./tensor.mjs";

export { DeviceError, env, InferenceSession, InputError, LoadError, Tensor };
export default { InferenceSession, Tensor, env };
