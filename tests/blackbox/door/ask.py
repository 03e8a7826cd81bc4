"""Starts the server that the arguments name, and gives it each line once it has answered the last."""

import subprocess
import sys

with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
    assert server.stdin and server.stdout
    for line in sys.stdin.buffer:
        server.stdin.write(line)
        server.stdin.flush()
        sys.stdout.buffer.write(server.stdout.readline())
sys.exit(server.returncode)
