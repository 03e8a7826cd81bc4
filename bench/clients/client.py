"""Takes a URL, credentials and a count. Prints the seconds of each call, or one call's body."""

import ssl
import sys
import time
from urllib.request import HTTPSHandler, Request, build_opener

url, credentials, calls = sys.argv[1], sys.argv[2], int(sys.argv[3])
opener = build_opener(HTTPSHandler(context=ssl.create_default_context()))
for _ in range(calls):
    start: float = time.perf_counter()
    with opener.open(Request(url, headers={"Authorization": credentials})) as response:
        for line in response:
            if calls == 1:
                sys.stdout.buffer.write(line)
    print(time.perf_counter() - start)
