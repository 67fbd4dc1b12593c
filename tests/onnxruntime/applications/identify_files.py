import json

import numpy as np
from magika import Magika

FILES = [
    "import os\n\n\ndef size(path):\n    return os.stat(path).st_size\n" * 3,
    '#include <stdio.h>\nint main(void) {\n    puts("hello");\n    return 0;\n}\n',
    json.dumps({f"key {n}": [n, None, "text"] for n in range(40)}, indent=2),
    "<!doctype html><html><body>" + "<p>A paragraph.</p>" * 300 + "</body></html>",
]

magika = Magika()
results = [magika.identify_bytes(text.encode()) for text in FILES]
np.savez(
    "answers",
    labels=[str(result.output.label) for result in results],
    scores=[result.score for result in results],
)
