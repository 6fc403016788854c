"""Runs one kernel seven times through pyopencl, whose wheel has its own OpenCL loader."""

import pyopencl as cl

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
numbers = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096)
fill = cl.Program(context, "kernel void fill(global int *to) { to[get_global_id(0)] = 1; }").build().fill


def fill_often():
    for _ in range(7):
        fill(queue, (1024,), None, numbers)  # The kernel


fill_often()
cl.enqueue_copy(queue, bytearray(4096), numbers)  # The copy, which releases the GIL
queue.finish()
