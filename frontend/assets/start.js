import init from "./fathom.js";

await init({ module_or_path: new URL("fathom_bg.wasm", import.meta.url) });
document.getElementById("starting")?.remove();
