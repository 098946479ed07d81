/* One direction of an encrypted link: an AEAD whose nonce is the count of the records before. So a
 * record that is replayed, dropped or moved fails like one that was changed. */
#ifndef SPK_RPC_CIPHER_H
#define SPK_RPC_CIPHER_H

#include <sparkplug/error.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

enum {
    RPC_PLAINTEXT = 0,
    RPC_AES_128_GCM = 1,
    RPC_CHACHA20_POLY1305 = 2,
    RPC_CIPHER_LIMIT
};

#define RPC_SECRET_BYTES 32
#define RPC_TAG_BYTES 16
/* At most 2 GiB, which is far within what one key of AES-GCM may carry. */
#define RPC_RECORDS_PER_KEY 65536U

/* A zeroed struct is closed. */
typedef struct rpc_cipher {
    struct evp_cipher_ctx_st *context;
    uint64_t records;
    uint8_t secret[RPC_SECRET_BYTES]; /* from which the next key comes */
} rpc_cipher;

/* Whether this CPU has instructions for all of AES-GCM. */
bool rpc_has_aes(void);
const char *rpc_cipher_name(uint32_t kind);

/* HMAC-SHA-256 of the label under the secret. `result` may be `secret`. */
void rpc_derive(const uint8_t secret[RPC_SECRET_BYTES], const char *label,
                uint8_t result[RPC_SECRET_BYTES]);

/* Close it even if this fails. */
spk_status rpc_cipher_open(rpc_cipher *cipher, uint32_t kind, bool encrypts,
                           const uint8_t secret[RPC_SECRET_BYTES], spk_error *error);
void rpc_cipher_close(rpc_cipher *cipher);

/* Encrypts `length` of the parts' bytes, after the first `skipped`, to `sealed`, and puts the tag
 * behind them. The tag also covers the length. */
bool rpc_cipher_encrypt(rpc_cipher *cipher, const struct iovec *parts, size_t skipped,
                        uint32_t length, uint8_t *sealed);
/* `plain` may be `sealed`. After a failure it holds bytes that must not be used. */
bool rpc_cipher_decrypt(rpc_cipher *cipher, uint8_t *sealed, uint32_t length, uint8_t *plain);

#endif
