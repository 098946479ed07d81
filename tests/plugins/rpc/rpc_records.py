"""An encrypted link as plugins/rpc/{handshake,records,cipher}.h state it. The primitives come from
the system's libraries; the keys, nonces and records are made here."""

import ctypes
import ctypes.util
import hmac
import io
import struct

PLAINTEXT, AES, CHACHA = range(3)
TAG, MOST_TEXT, RECORDS_PER_KEY = 16, 32748, 65536
GET_TAG, SET_TAG = 0x10, 0x11

sodium = ctypes.CDLL(ctypes.util.find_library("sodium"))
crypto = ctypes.CDLL(ctypes.util.find_library("crypto"))
for name in ("EVP_CIPHER_CTX_new", "EVP_aes_128_gcm", "EVP_chacha20_poly1305"):
    getattr(crypto, name).restype = ctypes.c_void_p


def x25519(private, public=b"\x09" + bytes(31)):
    result = ctypes.create_string_buffer(32)
    assert sodium.crypto_scalarmult_curve25519(result, private, public) == 0
    return result.raw


def derive(secret, label):
    return hmac.digest(secret, label, "sha256")


class Direction:
    def __init__(self, cipher, secret):
        method = crypto.EVP_aes_128_gcm if cipher == AES else crypto.EVP_chacha20_poly1305
        self.method = ctypes.c_void_p(method())
        self.context = ctypes.c_void_p(crypto.EVP_CIPHER_CTX_new())
        self.secret, self.count = secret, 0

    def next(self, data, tag=None):
        """Encrypts, or with a tag, decrypts."""
        if self.count % RECORDS_PER_KEY == 0:
            self.key, self.secret = derive(self.secret, b"key"), derive(self.secret, b"next")
        nonce, length = struct.pack("<Q4x", self.count), struct.pack("<I", len(data))
        self.count += 1
        result, moved = ctypes.create_string_buffer(len(data)), ctypes.byref(ctypes.c_int())
        crypto.EVP_CipherInit_ex(self.context, self.method, None, self.key, nonce, tag is None)
        crypto.EVP_CipherUpdate(self.context, None, moved, length, 4)
        crypto.EVP_CipherUpdate(self.context, result, moved, data, len(data))
        if tag:
            crypto.EVP_CIPHER_CTX_ctrl(self.context, SET_TAG, TAG, tag)
        assert crypto.EVP_CipherFinal_ex(self.context, result, moved) == 1
        if tag:
            return result.raw
        made = ctypes.create_string_buffer(TAG)
        crypto.EVP_CIPHER_CTX_ctrl(self.context, GET_TAG, TAG, made)
        return length + result.raw + made.raw

    def encrypt(self, data):
        return b"".join(
            self.next(data[at : at + MOST_TEXT]) for at in range(0, len(data), MOST_TEXT)
        )


class Decrypted(io.RawIOBase):
    """Read it through a buffer of at least MOST_TEXT."""

    def __init__(self, file, direction):
        self.file, self.direction = file, direction

    def readable(self):
        return True

    def readinto(self, buffer):
        length = int.from_bytes(self.file.read(4), "little")
        if length:
            buffer[:length] = self.direction.next(self.file.read(length), self.file.read(TAG))
        return length

    def close(self):
        self.file.close()


class Records:
    """A relay's filter that shows `look` each record, and sends what that gives in its place."""

    def __init__(self, look, opening):
        self.look, self.opening, self.held = look, opening, b""

    def __call__(self, data):
        passed = [data[: self.opening]]
        self.held += data[self.opening :]
        self.opening -= len(passed[0])
        while len(self.held) >= (end := 4 + int.from_bytes(self.held[:4], "little") + TAG):
            passed.append(self.look(self.held[:end]))
            self.held = self.held[end:]
        return b"".join(passed)
