/* Versions, keys, and the choice of cipher and transport. Nothing is allocated for a peer until it
 * is known. */
#include "rpc/handshake.h"

#include "rpc/records.h"
#include "rpc/socket.h"
#include "rpc/system.h"
#include "rpc/wire.h"
#include "support/fail.h"

#include <sodium.h>
#include <sparkplug/manifest.h>

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define MAGIC "SPARKRPC"
#define STRANGER_MILLISECONDS 10000U
/* Setting up takes some round trips, however short a silence the client allows afterwards. */
#define LEAST_SETUP_MILLISECONDS 2000U

typedef struct transcript {
    rpc_greeting caller;
    rpc_greeting worker;
    rpc_request request;
    rpc_verdict verdict;
} transcript;

/* One end's state, which is wiped afterwards. */
typedef struct handshake {
    rpc_stream line;
    uint64_t deadline;
    bool has_dialled;
    rpc_key key;
    uint8_t private_key[crypto_scalarmult_SCALARBYTES];
    rpc_link_secrets secrets;
    transcript all;
} handshake;

void rpc_group_id(const uint8_t secret[RPC_KEY_BYTES], uint8_t id[RPC_GROUP_ID_BYTES]) {
    crypto_generichash(id, RPC_GROUP_ID_BYTES, secret, RPC_KEY_BYTES, NULL, 0);
}

static void greet(handshake *self, rpc_greeting *greeting) {
    struct utsname system = {0};
    uname(&system);
    *greeting = (rpc_greeting){.version = RPC_VERSION, .has_key = self->key.is_set};
    memcpy(greeting->magic, MAGIC, sizeof greeting->magic);
    randombytes_buf(self->private_key, sizeof self->private_key);
    crypto_scalarmult_base(greeting->public_key, self->private_key);
    snprintf(greeting->build, sizeof greeting->build, "Sparkplug %s, ABI %s, %.16s", RPC_RELEASE,
             SPK_ABI_TEXT, system.machine);
}

static spk_status say(handshake *self, const void *data, size_t length, spk_error *error) {
    return rpc_stream_write(&self->line, data, length, self->deadline, error);
}

static spk_status hear(handshake *self, void *data, size_t length, spk_error *error) {
    return rpc_stream_read(&self->line, data, length, self->deadline, error);
}

static spk_status trade_greetings(handshake *self, rpc_greeting *own, rpc_greeting *other,
                                  spk_error *error) {
    size_t magic = sizeof other->magic;
    greet(self, own);
    SPK_TRY(say(self, own, sizeof *own, error));
    SPK_TRY(hear(self, other, magic, error));
    if (memcmp(other->magic, MAGIC, magic) != 0) {
        return spk_fail(error, SPK_ERROR_FORMAT, "does not speak Sparkplug's protocol");
    }
    SPK_TRY(hear(self, (char *)other + magic, sizeof *other - magic, error));
    if (other->version != own->version) {
        rpc_mend_text(other->build, sizeof other->build);
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "speaks protocol %u (%s), and this is protocol %u (%s): upgrade both "
                        "to one release",
                        other->version, other->build, own->version, own->build);
    }
    return SPK_OK;
}

/* `proof` lies in the transcript, and covers all that is before it. */
static void sign(const transcript *all, const rpc_key *key, uint8_t *proof) {
    crypto_auth_hmacsha256(proof, (const uint8_t *)all, (size_t)(proof - (const uint8_t *)all),
                           key->bytes);
}

static bool is_signed(const transcript *all, const rpc_key *key, const uint8_t *proof) {
    return crypto_auth_hmacsha256_verify(proof, (const uint8_t *)all,
                                         (size_t)(proof - (const uint8_t *)all), key->bytes) == 0;
}

static uint64_t setup_deadline(const rpc_request *request) {
    uint32_t allowed = request->options.timeout_milliseconds;
    return spk_clock() +
           RPC_MILLISECOND *
               (allowed > LEAST_SETUP_MILLISECONDS ? allowed : LEAST_SETUP_MILLISECONDS);
}

static spk_status agree(handshake *self, spk_error *error) {
    const rpc_greeting *other = self->has_dialled ? &self->all.worker : &self->all.caller;
    uint8_t secret[RPC_SECRET_BYTES];
    if (crypto_scalarmult(secret, self->private_key, other->public_key) != 0) {
        return spk_fail(error, SPK_ERROR_FORMAT, "sent a public key that is none");
    }
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, self->key.bytes, sizeof self->key.bytes);
    crypto_auth_hmacsha256_update(&state, secret, sizeof secret);
    crypto_auth_hmacsha256_update(&state, (const uint8_t *)&self->all, sizeof self->all);
    crypto_auth_hmacsha256_final(&state, secret);
    rpc_derive(secret, self->has_dialled ? "caller" : "worker", self->secrets.sending);
    rpc_derive(secret, self->has_dialled ? "worker" : "caller", self->secrets.receiving);
    sodium_memzero(secret, sizeof secret);
    return SPK_OK;
}

/* The transport is set up over the stream as it is by then, so that too is encrypted. */
static spk_status upgrade(const handshake *self, const spk_services *services, rpc_stream **stream,
                          spk_error *error) {
    const rpc_request *request = &self->all.request;
    rpc_stream *faster = NULL;
    SPK_TRY(rpc_own_transport.upgrade(*stream, self->has_dialled, request->options.rails,
                                      setup_deadline(request), services, &faster, error));
    if ((*stream)->cipher) {
        rpc_records_move(*stream, faster);
    } else {
        (*stream)->close(*stream);
        *stream = faster;
    }
    return SPK_OK;
}

static spk_status make_stream(const handshake *self, const spk_services *services,
                              rpc_stream **stream, spk_error *error) {
    uint32_t cipher = self->all.verdict.cipher;
    rpc_stream *made = NULL;
    SPK_TRY(rpc_socket_stream(self->line.socket, &made, error));
    spk_status status =
        cipher == RPC_PLAINTEXT ? SPK_OK : rpc_records_open(cipher, &self->secrets, &made, error);
    if (status == SPK_OK && self->all.request.transport != RPC_OVER_TCP) {
        status = upgrade(self, services, &made, error);
    }
    if (status != SPK_OK) {
        made->close(made);
        return status;
    }
    *stream = made;
    return SPK_OK;
}

static spk_status call(handshake *self, spk_error *error) {
    transcript *all = &self->all;
    SPK_TRY(trade_greetings(self, &all->caller, &all->worker, error));
    if (!all->request.is_rank && !all->worker.has_key != !self->key.is_set) {
        return spk_fail(error, SPK_ERROR_REFUSED, "%s",
                        self->key.is_set
                            ? "has no key, so it cannot prove yours. Start it with --key-file, or "
                              "give none here"
                            : "asks for a key. Give its key with --key-file, or key_file");
    }
    all->request.has_aes = rpc_has_aes();
    sign(all, &self->key, all->request.proof);
    SPK_TRY(say(self, &all->request, sizeof all->request, error));
    SPK_TRY(hear(self, &all->verdict, sizeof all->verdict, error));
    if (all->verdict.status != SPK_OK) {
        rpc_mend_text(all->verdict.message, sizeof all->verdict.message);
        return spk_fail(error, SPK_ERROR_REFUSED, "refuses: this end %s", all->verdict.message);
    }
    if (!is_signed(all, &self->key, all->verdict.proof)) {
        return spk_fail(error, SPK_ERROR_REFUSED, "cannot prove the key. Check the address");
    }
    if (all->verdict.cipher == RPC_PLAINTEXT && !all->request.options.encrypt) {
        return SPK_OK;
    }
    if (all->verdict.cipher == RPC_PLAINTEXT || all->verdict.cipher >= RPC_CIPHER_LIMIT) {
        return spk_fail(error, SPK_ERROR_FORMAT, "chose no cipher that this end offered");
    }
    return agree(self, error);
}

spk_status rpc_dial(const char *address, const rpc_key *key, const rpc_request *request,
                    const spk_services *services, rpc_stream **stream, spk_error *error) {
    if (request->transport > rpc_own_transport.number) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "%s is to be reached by RDMA, which this worker lacks.", address);
    }
    uint64_t deadline = setup_deadline(request);
    int socket = -1;
    SPK_TRY(rpc_socket_dial(address, deadline, &socket, error));
    handshake self = {.line = rpc_socket_line(socket),
                      .deadline = deadline,
                      .has_dialled = true,
                      .key = *key,
                      .all.request = *request};
    spk_status status = call(&self, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "the worker at %s ", address);
        spk_error_append(error, ".");
    } else if ((status = make_stream(&self, services, stream, error)) != SPK_OK) {
        spk_error_prefix(error, "no link to the worker at %s: ", address);
    }
    sodium_memzero(&self, sizeof self);
    if (status != SPK_OK) {
        close(socket);
    }
    return status;
}

static spk_status judge(handshake *self, const rpc_doorman *doorman, spk_error *error) {
    const rpc_request *request = &self->all.request;
    const rpc_link_options *options = &request->options;
    bool encrypt = doorman->encrypt;
    if (request->is_rank &&
        !doorman->find_secret(doorman->context, request, &self->key, &encrypt)) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "names a group that the worker is not in. Give each worker an address "
                        "that means the same on every machine");
    }
    if (!is_signed(&self->all, &self->key, request->proof)) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "has the wrong key. Copy the worker's key file, and name it in --key-file");
    }
    if (request->transport > rpc_own_transport.number) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "asks for RDMA, and the worker has none. Start it with --listen "
                        "rdma://HOST:PORT to see why, or use rpc-tcp");
    }
    if (options->timeout_milliseconds < RPC_LEAST_TIMEOUT ||
        options->timeout_milliseconds > RPC_MOST_TIMEOUT ||
        options->spin_microseconds > RPC_MOST_SPIN || options->rails == 0 ||
        options->rails > RPC_MOST_RAILS) {
        return spk_fail(error, SPK_ERROR_FORMAT, "asks for link options that are out of range");
    }
    if (encrypt || options->encrypt) {
        bool both_have_aes = request->has_aes && rpc_has_aes();
        self->all.verdict.cipher = both_have_aes ? RPC_AES_128_GCM : RPC_CHACHA20_POLY1305;
    }
    return SPK_OK;
}

static spk_status answer(handshake *self, const rpc_doorman *doorman, spk_error *error) {
    transcript *all = &self->all;
    SPK_TRY(trade_greetings(self, &all->worker, &all->caller, error));
    SPK_TRY(hear(self, &all->request, sizeof all->request, error));
    all->verdict.status = judge(self, doorman, error);
    if (all->verdict.status == SPK_OK) {
        sign(all, &self->key, all->verdict.proof);
    } else {
        snprintf(all->verdict.message, sizeof all->verdict.message, "%.240s", error->message);
    }
    SPK_TRY(say(self, &all->verdict, sizeof all->verdict, error));
    SPK_TRY(all->verdict.status);
    return all->verdict.cipher == RPC_PLAINTEXT ? SPK_OK : agree(self, error);
}

spk_status rpc_answer(int socket, const rpc_doorman *doorman, rpc_request *request,
                      rpc_stream **stream, spk_error *error) {
    handshake self = {.line = rpc_socket_line(socket),
                      .deadline = spk_clock() + STRANGER_MILLISECONDS * RPC_MILLISECOND,
                      .key = *doorman->key};
    spk_status status = answer(&self, doorman, error);
    if (status == SPK_OK &&
        (status = make_stream(&self, doorman->services, stream, error)) != SPK_OK) {
        spk_error_prefix(error, "has no link: ");
    }
    *request = self.all.request;
    sodium_memzero(&self, sizeof self);
    return status;
}
