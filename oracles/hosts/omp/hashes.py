"""The hash function from which OMP derives ids."""

from functools import lru_cache

from turncheck.oracles.hosts.items import to_base36

_MASK = (1 << 64) - 1
_SECRET = (0xA0761D6478BD642F, 0xE7037ED1A0B428DB, 0x8EBC6AF09C88C6E3, 0x589965CC75374CC3)


def _multiply_mix(left: int, right: int) -> int:
    product = left * right
    return (product & _MASK) ^ (product >> 64)


@lru_cache(maxsize=4096)
def compute_bun_hash(text: str) -> str:
    """Return `Bun.hash(text).toString(36)`, which is wyhash 4 with seed 0."""
    data = text.encode(errors="replace")
    size = len(data)

    def read_word(offset: int, width: int = 8) -> int:
        return int.from_bytes(data[offset : offset + width], "little")

    state = _multiply_mix(_SECRET[0], _SECRET[1])
    if size > 16:
        bulk_size = (size - 1) // 48 * 48
        lanes = [state] * 3
        for offset in range(0, bulk_size, 16):
            lane = offset // 16 % 3
            lanes[lane] = _multiply_mix(read_word(offset) ^ _SECRET[lane + 1], read_word(offset + 8) ^ lanes[lane])
        state = lanes[0] ^ lanes[1] ^ lanes[2]
        for offset in range(bulk_size, size - 16, 16):
            state = _multiply_mix(read_word(offset) ^ _SECRET[1], read_word(offset + 8) ^ state)
        left, right = read_word(size - 16), read_word(size - 8)
    elif size >= 4:
        step = size >> 3 << 2
        left, right = (
            read_word(0, 4) << 32 | read_word(step, 4),
            read_word(size - 4, 4) << 32 | read_word(size - 4 - step, 4),
        )
    else:
        left, right = (data[0] << 16 | data[size >> 1] << 8 | data[-1] if size else 0), 0
    product = (left ^ _SECRET[1]) * (right ^ state)
    return to_base36(_multiply_mix(product & _MASK ^ _SECRET[0] ^ size, product >> 64 ^ _SECRET[1]))
