"""Runs a command on a kernel whose output overfills a pipe, and sends it SIGSEGV once it has begun to write."""

import signal
import sys
from subprocess import PIPE, Popen

PRINT = f'"mgpu.print"() {{format = "{"a" * 200_000}"}} : () -> ()'

with Popen(sys.argv[1:], stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process:
    assert process.stdin and process.stdout and process.stderr
    process.stdin.write(f'func.func @k() attributes {{mgpu.semantics = "lane"}} {{ {PRINT} return }}')
    process.stdin.close()
    process.stdout.read(1)
    process.send_signal(signal.SIGSEGV)
    print(process.stderr.read(), "status", process.wait())
