"""Push readings to a coordinator. Put your own meters in place of the NAME.watts files."""

import sys
import time
from pathlib import Path

from wattpace.service.transport.client import Client, ServiceError
from wattpace.service.transport.tokens import read_token

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8750"
coordinator = Client(url, read_token(Path("meters.token")))
while True:
    texts = {path.stem: path.read_text() for path in Path().glob("*.watts")}
    watts = {server: float(text) if text else None for server, text in texts.items()}
    try:
        coordinator.post("/v1/readings", {"watts": watts, "at": time.time()})
    except ServiceError as error:
        print(error, file=sys.stderr)
        time.sleep(1)
    time.sleep(0.2)
