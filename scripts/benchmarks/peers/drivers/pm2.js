// Holds a connection to pm2's API. Each line of input is a call, and each line of output its answer.
const pm2 = require(process.argv[2]);
const readline = require("readline");

const ended = new Set();
const waiters = new Map();
const calls = {
  start: (options, done) => pm2.start(options, (error) => done(error)),
  stop: (name, done) => pm2.stop(name, (error) => done(error)),
  wait: (name, done) => (ended.has(name) ? done() : waiters.set(name, done)),
  describe: (name, done) =>
    pm2.describe(name, (error, found) =>
      done(error, (found ?? []).map(({ pm2_env }) => [pm2_env.status, pm2_env.exit_code])),
    ),
};

function answer(error, value) {
  console.log(JSON.stringify({ error: error ? String(error.message ?? error) : null, value: value ?? null }));
}

function serve(error) {
  readline.createInterface({ input: process.stdin }).on("line", (line) => {
    const [call, argument] = JSON.parse(line);
    calls[call](argument, answer);
  });
  answer(error);
}

pm2.connect((error) => {
  // A listener is also sent all output, which would slow capture down.
  if (error || process.argv[3] !== "events") return serve(error);
  pm2.launchBus((error, bus) => {
    bus?.on("process:event", ({ event, process: { name } }) => {
      if (event !== "exit") return;
      ended.add(name);
      waiters.get(name)?.();
      waiters.delete(name);
    });
    serve(error);
  });
});
