"""Runs generated code of a real compiler, or announces tasks: `compilers.py CLIENT [PROFILER]`."""
import ctypes
import sys
import time


def timed(name, work, seconds):
    began = time.thread_time_ns()
    while time.thread_time_ns() - began < seconds * 1e9:
        work()
    print("spent", name, time.thread_time_ns() - began, flush=True)
    time.sleep(0.05)


def wasm(profiler):
    import wasmtime

    config = wasmtime.Config()
    config.profiler = profiler
    store = wasmtime.Store(wasmtime.Engine(config))
    body = "(local $n i32) (loop (br_if 0 (i32.ne (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 9000000))))"
    text = f'(module (func $wide (export "wide") {body}) (func $narrow (export "narrow") {body}))'
    exports = wasmtime.Instance(store, wasmtime.Module(store.engine, text), []).exports(store)
    timed("wide", lambda: exports["wide"](store), 0.45)
    timed("narrow", lambda: exports["narrow"](store), 0.15)


def llvm():
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    body = """(i64 %end) {
    start: br label %again
    again: %n = phi i64 [0, %start], [%next, %again]
      %next = add i64 %n, 1
      %more = icmp ult i64 %next, %end
      br i1 %more, label %again, label %done
    done: ret void }
    """
    machine = binding.Target.from_default_triple().create_target_machine(opt=0)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.enable_jit_events()
    engine.add_module(binding.parse_assembly(f"define void @wide{body} define void @narrow{body}"))
    engine.finalize_object()
    for name, seconds in ("wide", 0.45), ("narrow", 0.15):
        function = ctypes.CFUNCTYPE(None, ctypes.c_int64)(engine.get_function_address(name))
        timed(name, lambda function=function: function(5_000_000), seconds)


def skipped():
    for _ in range(100_000): pass


def parsed():
    for _ in range(100_000): pass


def tasks():
    import ittapi

    ittapi.collection_control.pause()
    timed("nothing", skipped, 0.2)
    ittapi.collection_control.resume()
    with ittapi.task("parse", domain="app"):
        timed("parsed", parsed, 0.2)


globals()[sys.argv[1]](*sys.argv[2:])
