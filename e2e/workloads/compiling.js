// Compiles and runs ever new functions until the file `end` exists.
const { existsSync } = require("fs");

console.log(`ready ${process.pid}`);
for (let number = 0; !existsSync("end"); number++) {
  const body = "let value = 1; for (let step = 0; step < 20000; step++) value = (value * 3 + step) | 0; return value;";
  new Function(`return function made_${number}() { ${body} }`)()();
}
