"""`arm_profile.py PROGRAM OUTPUT FUNCTION...` writes the perf.data that an Arm machine would, had PROGRAM spent equal
time on each instruction of those functions' loops. `main` calls them."""

import re
import struct
import subprocess
import sys

BASE = 0xAAAA_0000_0000
PID = 7
SAMPLES_PER_FUNCTION = 240
PERIOD_NS = 1_000_000
RECORD_SAMPLE, RECORD_MMAP2, RECORD_HEADER_ATTR, RECORD_HEADER_FEATURE = 9, 10, 64, 80
MISC_USER, MISC_BUILD_ID = 2, 1 << 14
FEATURE_ARCH = 6
# PERF_SAMPLE_ IP, TID, TIME, CALLCHAIN and PERIOD.
SAMPLE_TYPE = 0b10_0111 | 1 << 8
CONTEXT_USER = 2**64 - 512


def record(kind, words, tail=b"", misc=MISC_USER):
    return struct.pack(f"<IHH{len(words)}Q", kind, misc, 8 + 8 * len(words) + len(tail), *words) + tail


def padded(text):
    return text.encode().ljust(len(text.encode()) // 8 * 8 + 8, b"\0")


def mapping(program):
    notes = subprocess.run(["readelf", "-n", program], check=True, capture_output=True, text=True).stdout
    build_id = bytes.fromhex(re.findall(r"Build ID: (\w+)", notes)[0])
    read_and_execute, private = 5, 2
    tail = struct.pack("<I20sII", len(build_id), build_id, read_and_execute, private) + padded(program)
    return record(RECORD_MMAP2, [PID | PID << 32, BASE, 1 << 16, 0], tail, MISC_USER | MISC_BUILD_ID)


def branches(program, function):
    """The address, name, target and target's symbol of each direct branch."""
    command = ["aarch64-linux-gnu-objdump", "--no-show-raw-insn", f"--disassemble={function}", program]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    found = re.findall(r"(\w+):\t(b|bl|b\.\w+|cbn?z)\t.*?(\w+) <(\w+)", listing)
    return [(int(address, 16), name, int(target, 16), symbol) for address, name, target, symbol in found]


def main(program, output, *functions):
    processor = padded("aarch64")
    records = [
        b"PERFILE2" + struct.pack("<Q", 16),
        record(RECORD_HEADER_FEATURE, [FEATURE_ARCH], struct.pack("<I", len(processor)) + processor + bytes(4)),
        # A `perf_event_attr` of 64 bytes for cpu-clock, and then its id.
        record(RECORD_HEADER_ATTR, [1 | 64 << 32, 0, PERIOD_NS, SAMPLE_TYPE, 0, 0, 0, 0, 1]),
        mapping(program),
    ]
    for function in functions:
        call = next(address for address, _, _, symbol in branches(program, "main") if symbol == function)
        jumps = [(target, address) for address, name, target, _ in branches(program, function) if name != "bl"]
        start, end = next((target, address) for target, address in jumps if target < address)
        loop = range(start, end + 4, 4)
        for sample in range(SAMPLES_PER_FUNCTION):
            address = BASE + loop[sample % len(loop)]
            chain = [CONTEXT_USER, address, BASE + call + 4]
            time_ns = len(records) * PERIOD_NS
            records.append(record(RECORD_SAMPLE, [address, PID | PID << 32, time_ns, PERIOD_NS, len(chain), *chain]))
    with open(output, "wb") as file:
        file.writelines(records)


main(*sys.argv[1:])
