/* The AEADs are OpenSSL's, which uses the AES instructions of both x86-64 and aarch64. libsodium
 * before 1.0.19 has no AES-GCM for the latter. */
#include "rpc/cipher.h"

#include "rpc/system.h"
#include "support/fail.h"

#include <openssl/evp.h>
#include <sodium.h>

#include <string.h>
#include <sys/auxv.h>

#define NONCE_BYTES 12

bool rpc_has_aes(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul");
#elif defined(__aarch64__)
    unsigned long needed = HWCAP_AES | HWCAP_PMULL;
    return (getauxval(AT_HWCAP) & needed) == needed;
#else
    return false;
#endif
}

const char *rpc_cipher_name(uint32_t kind) {
    return kind == RPC_AES_128_GCM ? "AES-128-GCM" : "ChaCha20-Poly1305";
}

void rpc_derive(const uint8_t secret[RPC_SECRET_BYTES], const char *label,
                uint8_t result[RPC_SECRET_BYTES]) {
    crypto_auth_hmacsha256(result, (const uint8_t *)label, strlen(label), secret);
}

spk_status rpc_cipher_open(rpc_cipher *cipher, uint32_t kind, bool encrypts,
                           const uint8_t secret[RPC_SECRET_BYTES], spk_error *error) {
    /* If the host exits with a link open, its keeper thread is still sending pulses. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    EVP_CIPHER *method = EVP_CIPHER_fetch(NULL, rpc_cipher_name(kind), NULL);
    cipher->context = method ? EVP_CIPHER_CTX_new() : NULL;
    bool is_ready =
        cipher->context && EVP_CipherInit_ex2(cipher->context, method, NULL, NULL, encrypts, NULL);
    EVP_CIPHER_free(method);
    memcpy(cipher->secret, secret, sizeof cipher->secret);
    return is_ready ? SPK_OK
                    : spk_fail(error, SPK_ERROR_REFUSED,
                               "OpenSSL cannot start %s. Check that openssl.cnf allows it, and "
                               "that memory is free.",
                               rpc_cipher_name(kind));
}

void rpc_cipher_close(rpc_cipher *cipher) {
    EVP_CIPHER_CTX_free(cipher->context);
    sodium_memzero(cipher, sizeof *cipher);
}

static bool take_next_key(rpc_cipher *cipher) {
    uint8_t key[RPC_SECRET_BYTES]; /* AES-128 takes its first half */
    rpc_derive(cipher->secret, "key", key);
    rpc_derive(cipher->secret, "next", cipher->secret);
    bool is_taken = EVP_CipherInit_ex2(cipher->context, NULL, key, NULL, -1, NULL);
    sodium_memzero(key, sizeof key);
    return is_taken;
}

static bool begin_record(rpc_cipher *cipher, uint32_t length) {
    if (cipher->records % RPC_RECORDS_PER_KEY == 0 && !take_next_key(cipher)) {
        return false;
    }
    uint8_t nonce[NONCE_BYTES] = {0};
    memcpy(nonce, &cipher->records, sizeof cipher->records);
    cipher->records++;
    int moved = 0;
    return EVP_CipherInit_ex2(cipher->context, NULL, NULL, nonce, -1, NULL) &&
           EVP_CipherUpdate(cipher->context, NULL, &moved, (const uint8_t *)&length, sizeof length);
}

bool rpc_cipher_encrypt(rpc_cipher *cipher, const struct iovec *parts, size_t skipped,
                        uint32_t length, uint8_t *sealed) {
    if (!begin_record(cipher, length)) {
        return false;
    }
    int moved = 0;
    for (size_t left = length; left > 0; parts++) {
        size_t start = rpc_least(skipped, parts->iov_len);
        size_t taken = rpc_least(parts->iov_len - start, left);
        if (taken > 0 && !EVP_EncryptUpdate(cipher->context, sealed, &moved,
                                            (const uint8_t *)parts->iov_base + start, (int)taken)) {
            return false;
        }
        skipped -= start;
        sealed += taken;
        left -= taken;
    }
    return EVP_EncryptFinal_ex(cipher->context, sealed, &moved) &&
           EVP_CIPHER_CTX_ctrl(cipher->context, EVP_CTRL_AEAD_GET_TAG, RPC_TAG_BYTES, sealed) > 0;
}

bool rpc_cipher_decrypt(rpc_cipher *cipher, uint8_t *sealed, uint32_t length, uint8_t *plain) {
    uint8_t *tag = sealed + length;
    int moved = 0;
    return begin_record(cipher, length) &&
           EVP_DecryptUpdate(cipher->context, plain, &moved, sealed, (int)length) &&
           EVP_CIPHER_CTX_ctrl(cipher->context, EVP_CTRL_AEAD_SET_TAG, RPC_TAG_BYTES, tag) > 0 &&
           EVP_DecryptFinal_ex(cipher->context, plain + length, &moved) > 0;
}
