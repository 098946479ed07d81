/* Versions, keys and the choice of transport. Nothing is allocated for a peer until it is known. */
#include "rpc/handshake.h"

#include "rpc/socket.h"
#include "rpc/system.h"
#include "rpc/wire.h"
#include "support/fail.h"

#include <sodium.h>
#include <sparkplug/manifest.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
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

spk_status rpc_key_read(const char *path, const spk_services *services, rpc_key *key,
                        spk_error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "cannot read the key_file %s: %s. Make it with `sparkplug keygen`, or copy "
                        "it from the other machine.",
                        path, strerror(errno));
    }
    struct stat facts;
    if (fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode) && (facts.st_mode & S_IROTH)) {
        rpc_log(services, SPK_LOG_WARNING, "anyone may read the key %s. Run chmod 600 on it.",
                path);
    }
    char text[512];
    size_t length = fread(text, 1, sizeof text, file);
    fclose(file);
    /* What editors add: spaces, line ends, a byte-order mark, and the zeros of UTF-16. */
    static const char padding[] = " \t\r\n\xEF\xBB\xBF\xFE\xFF";
    size_t digits = 0;
    for (size_t i = 0; i < length; i++) {
        if (!memchr(padding, text[i], sizeof padding)) {
            text[digits++] = text[i];
        }
    }
    key->is_set =
        length < sizeof text && digits == 2 * sizeof key->bytes &&
        sodium_hex2bin(key->bytes, sizeof key->bytes, text, digits, NULL, NULL, NULL) == 0;
    sodium_memzero(text, sizeof text);
    return key->is_set ? SPK_OK
                       : spk_fail(error, SPK_ERROR_SETTINGS,
                                  "the key_file %s holds no key, which is 64 hexadecimal digits. "
                                  "Make one with `sparkplug keygen`.",
                                  path);
}

void rpc_group_id(const uint8_t secret[RPC_KEY_BYTES], uint8_t id[RPC_GROUP_ID_BYTES]) {
    crypto_generichash(id, RPC_GROUP_ID_BYTES, secret, RPC_KEY_BYTES, NULL, 0);
}

static void greet(rpc_greeting *greeting, bool has_key) {
    struct utsname system = {0};
    uname(&system);
    *greeting = (rpc_greeting){.version = RPC_VERSION, .has_key = has_key};
    memcpy(greeting->magic, MAGIC, sizeof greeting->magic);
    randombytes_buf(greeting->nonce, sizeof greeting->nonce);
    snprintf(greeting->build, sizeof greeting->build, "Sparkplug %s, ABI %s, %.16s", RPC_RELEASE,
             SPK_ABI_TEXT, system.machine);
}

static spk_status trade_greetings(int socket, const rpc_greeting *own, rpc_greeting *other,
                                  uint64_t deadline, spk_error *error) {
    size_t magic = sizeof other->magic;
    SPK_TRY(rpc_socket_write(socket, own, sizeof *own, deadline, error));
    SPK_TRY(rpc_socket_read(socket, other, magic, deadline, error));
    if (memcmp(other->magic, MAGIC, magic) != 0) {
        return spk_fail(error, SPK_ERROR_FORMAT, "does not speak Sparkplug's protocol");
    }
    SPK_TRY(rpc_socket_read(socket, (char *)other + magic, sizeof *other - magic, deadline, error));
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

static spk_status make_stream(int socket, bool has_dialled, const rpc_request *request,
                              const spk_services *services, rpc_stream **stream, spk_error *error) {
    if (request->transport == RPC_OVER_TCP) {
        return rpc_socket_stream(socket, stream, error);
    }
    return rpc_own_transport.upgrade(socket, has_dialled, request->options.rails,
                                     setup_deadline(request), services, stream, error);
}

static spk_status call(int socket, const rpc_key *key, transcript *all, uint64_t deadline,
                       spk_error *error) {
    greet(&all->caller, key->is_set);
    SPK_TRY(trade_greetings(socket, &all->caller, &all->worker, deadline, error));
    if (!all->request.is_rank && !all->worker.has_key != !key->is_set) {
        return spk_fail(error, SPK_ERROR_REFUSED, "%s",
                        key->is_set ? "has no key, so it cannot prove yours. Start it with "
                                      "--key-file, or give none here"
                                    : "asks for a key. Give its key with --key-file, or key_file");
    }
    sign(all, key, all->request.proof);
    SPK_TRY(rpc_socket_write(socket, &all->request, sizeof all->request, deadline, error));
    SPK_TRY(rpc_socket_read(socket, &all->verdict, sizeof all->verdict, deadline, error));
    if (all->verdict.status != SPK_OK) {
        rpc_mend_text(all->verdict.message, sizeof all->verdict.message);
        return spk_fail(error, SPK_ERROR_REFUSED, "refuses: this end %s", all->verdict.message);
    }
    if (!is_signed(all, key, all->verdict.proof)) {
        return spk_fail(error, SPK_ERROR_REFUSED, "cannot prove the key. Check the address");
    }
    return SPK_OK;
}

spk_status rpc_dial(const char *address, const rpc_key *key, const rpc_request *request,
                    const spk_services *services, rpc_stream **stream, spk_error *error) {
    if (request->transport > rpc_own_transport.number) {
        return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                        "%s is to be reached by RDMA, which this "
                        "worker lacks.",
                        address);
    }
    uint64_t deadline = setup_deadline(request);
    int socket = -1;
    SPK_TRY(rpc_socket_dial(address, deadline, &socket, error));
    transcript all = {.request = *request};
    spk_status status = call(socket, key, &all, deadline, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "the worker at %s ", address);
        spk_error_append(error, ".");
    } else if ((status = make_stream(socket, true, request, services, stream, error)) != SPK_OK) {
        spk_error_prefix(error, "no link to the worker at %s: ", address);
    }
    if (status != SPK_OK) {
        close(socket);
    }
    return status;
}

static spk_status judge(const transcript *all, const rpc_doorman *doorman, rpc_key *key,
                        spk_error *error) {
    const rpc_request *request = &all->request;
    const rpc_link_options *options = &request->options;
    *key = *doorman->key;
    if (request->is_rank && !doorman->find_secret(doorman->context, request, key)) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "names a group that the worker is not in. Give each worker an address "
                        "that means the same on every machine");
    }
    if (!is_signed(all, key, request->proof)) {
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
    return SPK_OK;
}

spk_status rpc_answer(int socket, const rpc_doorman *doorman, rpc_request *request,
                      rpc_stream **stream, spk_error *error) {
    uint64_t deadline = spk_clock() + STRANGER_MILLISECONDS * RPC_MILLISECOND;
    transcript all = {0};
    greet(&all.worker, doorman->key->is_set);
    SPK_TRY(trade_greetings(socket, &all.worker, &all.caller, deadline, error));
    SPK_TRY(rpc_socket_read(socket, &all.request, sizeof all.request, deadline, error));
    rpc_key key;
    all.verdict.status = judge(&all, doorman, &key, error);
    if (all.verdict.status == SPK_OK) {
        sign(&all, &key, all.verdict.proof);
    } else {
        snprintf(all.verdict.message, sizeof all.verdict.message, "%.250s", error->message);
    }
    SPK_TRY(rpc_socket_write(socket, &all.verdict, sizeof all.verdict, deadline, error));
    SPK_TRY(all.verdict.status);
    *request = all.request;
    spk_status status = make_stream(socket, false, request, doorman->services, stream, error);
    if (status != SPK_OK) {
        spk_error_prefix(error, "has no link: ");
    }
    return status;
}
