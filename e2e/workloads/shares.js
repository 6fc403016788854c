// JavaScript that times itself.
function wide() {
  let value = 1;
  for (let step = 0; step < 3e6; step++) value = (value * 3 + step) | 0;
  return value;
}

function narrow() {
  let value = 1;
  for (let step = 0; step < 3e6; step++) value = (value * 5 + step) | 0;
  return value;
}

function timed(work, microseconds) {
  const began = process.cpuUsage();
  while (process.cpuUsage(began).user < microseconds) work();
  console.log("spent", work.name, process.cpuUsage(began).user * 1000);
}

console.log("pid", process.pid);
timed(wide, 600000);
timed(narrow, 200000);
