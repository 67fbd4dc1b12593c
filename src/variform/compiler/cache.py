"""Compiled kernels on disk, keyed by their IR, their variant and the compiler itself."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite

from variform.caches import cache_folder, source_digest, trim_folder
from variform.codegen.backend import Requirement
from variform.compiler.jobs import Job, Product
from variform.errors import Error
from variform.files import atomic_file
from variform.format import encode_json

_DIGEST_BYTES = 32
_SIZE_LIMIT = 256 << 20


@cache
def compiler_fingerprint() -> str:
    """Changes with LLVM and with any file of this package, schedules included."""
    return hashlib.sha256(f"{llvmlite.__version__} {source_digest()}".encode()).hexdigest()


class KernelCache:
    """An entry that is damaged, or can't be read or written, is a miss."""

    def __init__(self, enabled: bool = True) -> None:
        self._folder = cache_folder() / "kernels" if enabled else None

    def _path(self, job: Job) -> Path:
        assert self._folder is not None
        key = encode_json([compiler_fingerprint(), repr(job.variant), job.kernel, job.script])
        return self._folder / hashlib.sha256(key).hexdigest()

    def get(self, job: Job) -> Product | None:
        if self._folder is None:
            return None
        path = self._path(job)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        digest, body = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if digest != _checksum(path, body):
            return None
        with suppress(OSError):
            path.touch()
        header, _, code = body.partition(b"\n")
        launch, requirements, details = json.loads(header)
        return Product(code, launch, tuple(Requirement(*row) for row in requirements), details)

    def put(self, job: Job, product: Product) -> None:
        if self._folder is None:
            return
        path, body = self._path(job), encode_json(product[1:]) + b"\n" + product.code
        with suppress(OSError, Error):
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with atomic_file(path, durable=False) as file:
                file.write(_checksum(path, body) + body)
        # Trimming reads the whole folder, so only one new entry in 256 causes it.
        if path.name.startswith("00"):
            trim_folder(self._folder, _SIZE_LIMIT)


def _checksum(path: Path, body: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + body).digest()
