// A Node service with two clients of its own. The argument says what its handler does: `child` and `compute` block
// the loop, `awaits` and `busy` do not, and `idle` has no client.
const { execFile, execFileSync } = require("node:child_process");
const net = require("node:net");

const mode = process.argv[2];

function convertImage() {
  execFileSync("sleep", ["0.05"]);
}

function render(milliseconds) {
  const end = performance.now() + milliseconds;
  let sum = 0;
  while (performance.now() < end) for (let i = 0; i < 5000; i++) sum += Math.sqrt(i);
  return sum;
}

function handle(socket) {
  if (mode === "awaits") return execFile("sleep", ["0.05"], () => socket.write("!"));
  if (mode === "child") convertImage();
  else render(mode === "compute" ? 450 : 1);
  socket.write("!");
}

const path = `service-${process.pid}.sock`;
net.createServer((socket) => socket.on("data", () => handle(socket))).listen(path);
for (let i = 0; i < (mode === "idle" ? 0 : 2); i++) {
  const socket = net.connect(path);
  const ask = () => socket.write("?");
  socket.on("connect", ask).on("data", () => (mode === "busy" ? ask() : setTimeout(ask, 20)));
}
setTimeout(() => process.exit(), 1500);
