// JavaScript of several kinds. Each argument names a part to run.
const { pbkdf2Sync } = require("crypto");
const { existsSync } = require("fs");
const { Worker, isMainThread } = require("worker_threads");

function repeat(work, milliseconds = 500) {
  const began = process.cpuUsage();
  while (process.cpuUsage(began).user < milliseconds * 1000) work();
}

function größe(value) {
  for (let step = 0; step < 2000; step++) value = (Math.imul(value, value) + step) % 1000003; // The hot line.
  return value;
}

function outer() {
  let value = 1;
  for (let round = 0; round < 50; round++) {
    value = größe(value); // The hot call.
  }
  return value;
}

// Most of their time is in prologues, epilogues and V8's stubs.
const table = new Map([["a", 1]]);
function leaf(key) { return table.get(key); }
function middle(key) { return leaf(key, 1, 2) + leaf.call(null, key); }
function top() { for (let round = 0; round < 20000; round++) middle("a"); }

const text = "word ".repeat(2000);
function search() { return /(\w+) \1x/.test(text); }

const kept = [];
function hoard() { for (let index = 0; index < 20000; index++) kept[(Math.random() * 3e5) | 0] = { index, text }; }

function hash() { pbkdf2Sync("a", "b", 20000, 32, "sha256"); }

// (func (export "run") (call $back)), where `back` is imported.
const bytes = Buffer.from("0061736d01000000010401600000020a01016d046261636b0000030201000707010372756e00010a0601040010000b", "hex");
function calledBack() { outer(); }
function throughWasm() {
  const { run } = new WebAssembly.Instance(new WebAssembly.Module(bytes), { m: { back: calledBack } }).exports;
  repeat(run);
}

function nap() { Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50); }
function reserve() { kept.push(Buffer.allocUnsafeSlow(4 << 20)); }
function inWorker() { repeat(outer); }

const parts = {
  lines: () => repeat(outer),
  calls: () => repeat(top, 1000),
  regexp: () => repeat(search),
  garbage: () => repeat(hoard),
  native: () => repeat(hash),
  wasm: throughWasm,
  worker: () => new Worker(__filename),
  waits() { for (let round = 0; round < 12; round++) nap(); },
  allocations() { for (let round = 0; round < 25; round++) reserve(), nap(); },
  batch() { for (let round = 0; round < 400; round++) outer(), top(), search(), hoard(); },
  serve() {
    repeat(outer, 200);
    console.log(`ready ${process.pid}`);
    while (!existsSync("end")) outer();
  },
};
if (isMainThread) for (const part of process.argv.slice(2)) parts[part]();
else inWorker();
