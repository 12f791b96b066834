"""Compresses JSON objects that are kept for good. PostgreSQL compresses only rows over 2 kB."""

import zlib
from dataclasses import dataclass

# Setting up zlib's default window and tables would take longer than compressing a small document.
_WINDOW_BITS, _MEMORY_LEVEL = 12, 5


@dataclass(frozen=True)
class CompressedJson:
    """`dictionary` holds up to 2 kB of the text that most documents share, such as field names.

    Stored values can be read only with the dictionary that wrote them, so it must never change.
    """

    dictionary: bytes

    def compress(self, document: str | bytes) -> bytes:
        stream = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=self.dictionary)
        plain = document.encode() if isinstance(document, str) else document
        return stream.compress(plain) + stream.flush()

    def expand(self, stored: bytes) -> bytes:
        """SQL cannot compress, so a migration leaves plain JSON, which is returned as it is."""
        if stored.startswith(b"{"):
            return stored
        return zlib.decompressobj(zdict=self.dictionary).decompress(stored)
