"""Seeds for independent random streams."""

import hashlib


def derive_seed(seed: int, *labels: str | int) -> int:
    """A 31-bit seed from the run's seed and some labels, such as a purpose and a rank.

    Hashing, unlike `seed + rank`, keeps neighbouring seeds and ranks from sharing streams.
    """
    digest = hashlib.blake2b("/".join(map(str, (seed, *labels))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1
