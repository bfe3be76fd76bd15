"""Children of `fork`, as data loaders and `multiprocessing` make them."""

import subprocess
import sys

from programs import shift_source

# Each child compiles, and uses the kernel that its parent's threads were at work on.
FORKS = """
import os, signal, sys, threading, time
import mgpu, numpy as np

def work():
    global shared
    shared = mgpu.compile(sys.argv[1]).kernel
    shared(np.zeros(8, "f"), np.zeros(8, "f"), 1.0, grid=1)

def keep_working():
    while True:
        work()

work()
for _ in range(3):
    threading.Thread(target=keep_working, daemon=True).start()
for trip in range(60):
    time.sleep(trip % 7 / 500)
    if not (child := os.fork()):
        signal.alarm(30)
        shared(np.zeros(8, "f"), np.zeros(8, "f"), 1.0, grid=1)
        work()
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        os._exit(1)
os._exit(0)
"""


def test_a_child_compiles_whatever_other_threads_were_doing() -> None:
    subprocess.run([sys.executable, "-c", FORKS, shift_source("f32")], check=True, timeout=600)
