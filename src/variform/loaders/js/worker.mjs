// One of the threads that share a call's work.

import { serveAsWorker, startThread } from "./thread.mjs";

serveAsWorker(self, startThread);
