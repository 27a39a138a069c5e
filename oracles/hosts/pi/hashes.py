"""The hash function from which Pi derives ids."""

from functools import lru_cache

from turncheck.oracles.hosts.items import to_base36


@lru_cache(maxsize=4096)
def compute_pi_hash(text: str) -> str:
    """Return Pi's `shortHash(text)`: the two 32-bit halves of cyrb53 over UTF-16 code units."""
    mask = 0xFFFFFFFF
    low, high = 0xDEADBEEF, 0x41C6CE57
    for code_unit in memoryview(text.encode("utf-16-le", "surrogatepass")).cast("H"):
        low, high = (low ^ code_unit) * 2654435761 & mask, (high ^ code_unit) * 1597334677 & mask

    def mix_halves(first: int, second: int) -> int:
        return ((first ^ first >> 16) * 2246822507 ^ (second ^ second >> 13) * 3266489909) & mask

    low = mix_halves(low, high)
    return to_base36(mix_halves(high, low)) + to_base36(low)
