"""Runs a command on a kernel whose output overfills a pipe, and has it get SIGABRT once it has begun to write.

With `kill` this process sends the signal. With `crash` Linux does, as it does when a program faults.
"""

import fcntl
import os
import signal
import sys
from subprocess import PIPE, Popen

PRINT = f'"mgpu.print"() {{format = "{"a" * 200_000}"}} : () -> ()'

with Popen(sys.argv[2:], stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process:
    assert process.stdin and process.stdout and process.stderr
    if sys.argv[1] == "crash":
        fcntl.fcntl(process.stdout, fcntl.F_SETOWN, process.pid)
        fcntl.fcntl(process.stdout, fcntl.F_SETSIG, signal.SIGABRT)
        fcntl.fcntl(process.stdout, fcntl.F_SETFL, os.O_ASYNC)
    process.stdin.write(f'func.func @k() attributes {{mgpu.semantics = "lane"}} {{ {PRINT} return }}')
    process.stdin.close()
    if sys.argv[1] == "kill":
        process.stdout.read(1)
        process.send_signal(signal.SIGABRT)
    print(process.stderr.read(), "status", process.wait())
