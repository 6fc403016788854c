// Functions of every kind that V8 describes differently. Each calls `spin`.
import { runInThisContext } from "node:vm";

function spin() {
  const began = process.cpuUsage();
  while (process.cpuUsage(began).user < 60000);
}
globalThis.spin = spin;

const computed = Symbol();
class Shape {
  static { spin(); }
  field = spin();
  constructor() { spin(); }
  get area() { spin(); }
  #hidden() { spin(); }
  [computed]() { this.#hidden(); }
}
class Square extends Shape {}
const square = new Square();
square.area;
square[computed]();

function* generator() { yield spin(); }
[...generator()];
async function resumed() { await null; spin(); }
await resumed();

const holder = {};
holder.assigned = function () { spin(); };
holder.assigned.bind(null)();
[1].forEach(function callback() { spin(); });

// So many captured variables that V8 keeps their names in a table.
const names = Array.from({ length: 100 }, (_, index) => `v${index}`);
eval(`(function crowded(${names}) { spin(); return () => [${names}]; })`)();
runInThisContext("(function inScript() { spin(); })()", { filename: "given.js", lineOffset: 40 });
