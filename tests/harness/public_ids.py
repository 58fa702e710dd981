"""The cipher and the text form of public IDs, implemented only from docs/reference.md."""

import struct

MASK = 2**32 - 1
ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"


def apply_round(x: int, y: int, round_key: int) -> tuple[int, int]:
    x = ((x >> 8 | x << 24) + y) & MASK ^ round_key
    return x, (y << 3 | y >> 29) & MASK ^ x


def encrypt_block(block: int, secret: bytes) -> int:
    l2, l1, l0, round_key = struct.unpack(">4I", secret)
    x, y = block >> 32, block & MASK
    for index in range(27):
        x, y = apply_round(x, y, round_key)
        l3, round_key = apply_round(l0, round_key, index)
        l0, l1, l2 = l1, l2, l3
    return x << 32 | y


def encrypt_id(id: int, secret: bytes) -> int:
    block = encrypt_block(id, secret)
    return block if block < 2**63 else encrypt_id(block, secret)


def compute_crc(message: bytes) -> int:
    crc = 0
    for byte in message:
        crc ^= byte << 7
        for _ in range(8):
            crc = (crc << 1 ^ (0x4599 if crc & 0x4000 else 0)) & 0x7FFF
    return crc


def encode_public_id(id: int, key_name: str, secret: bytes) -> str:
    value = encrypt_id(id, secret)
    bits = value << 15 | compute_crc(key_name.encode() + value.to_bytes(8))
    return key_name + "_" + "".join(ALPHABET[bits >> shift & 31] for shift in range(75, -1, -5))
