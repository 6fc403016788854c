"""Computes and writes to a child in turns. Nothing checks the count of an unbuffered write, so a short one loses bytes."""

import subprocess

BLOCK = bytes(1 << 20)
ROUNDS = 400


def compute():
    return sum(number * number for number in range(5000))


counter = subprocess.Popen(["wc", "-c"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
for _ in range(ROUNDS):
    compute()
    counter.stdin.write(BLOCK)
arrived, _ = counter.communicate()
print(ROUNDS * len(BLOCK) - int(arrived), "bytes lost")
