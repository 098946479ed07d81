/* An input is a byte of the flags below, and then all that the other end of a connection sends. It
 * goes through a pair of sockets to a worker's or a client's handshake, and what is left of it to
 * the stream that this makes. */
#include "rpc/handshake.h"

#include "rpc/socket.h"
#include "rpc/system.h"
#include "tests/fuzz/fuzz.h"

#include <sodium.h>

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    DIALS = 1, /* this end */
    HAS_KEY = 2,
    ENCRYPTS = 4,
    IS_BELIEVED = 8, /* the other end's proof passes, as if it had the key */
};

const rpc_transport rpc_own_transport = {.number = RPC_OVER_TCP};

static unsigned flags;
static int own_end;

__typeof__(rpc_socket_dial) __wrap_rpc_socket_dial;
spk_status __wrap_rpc_socket_dial(const char *address, uint64_t deadline, int *descriptor,
                                  spk_error *error) {
    (void)address, (void)deadline, (void)error;
    *descriptor = own_end;
    return SPK_OK;
}

__typeof__(crypto_auth_hmacsha256_verify) __real_crypto_auth_hmacsha256_verify,
    __wrap_crypto_auth_hmacsha256_verify;
int __wrap_crypto_auth_hmacsha256_verify(const unsigned char *proof, const unsigned char *text,
                                         unsigned long long length, const unsigned char *key) {
    int verdict = __real_crypto_auth_hmacsha256_verify(proof, text, length, key);
    return flags & IS_BELIEVED ? 0 : verdict;
}

static bool find_secret(void *context, const rpc_request *request, rpc_key *secret, bool *encrypt) {
    (void)context;
    memset(secret->bytes, 7, sizeof secret->bytes);
    *encrypt = flags & ENCRYPTS;
    return request->to_rank == 0;
}

void fuzz_prepare(void) {
    FUZZ_REQUIRE(sodium_init() >= 0);
}

/* A failure closes this end's socket. */
static spk_status shake_hands(rpc_stream **stream, spk_error *error) {
    rpc_key key = {.is_set = flags & HAS_KEY, .bytes = {flags & HAS_KEY}};
    rpc_request request = {.options = {.timeout_milliseconds = RPC_MOST_TIMEOUT,
                                       .rails = 1,
                                       .encrypt = (flags & ENCRYPTS) != 0}};
    if (flags & DIALS) {
        return rpc_dial("a fuzzer", &key, &request, NULL, stream, error);
    }
    rpc_doorman doorman = {&key, flags & ENCRYPTS, NULL, find_secret, NULL};
    spk_status status = rpc_answer(own_end, &doorman, &request, stream, error);
    if (status != SPK_OK) {
        close(own_end);
    }
    return status;
}

bool fuzz_try(spk_string input) {
    if (input.length == 0) {
        return false;
    }
    flags = (uint8_t)input.data[0];
    int ends[2];
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    own_end = ends[0];
    FUZZ_REQUIRE(write(ends[1], input.data + 1, input.length - 1) == (ssize_t)input.length - 1);
    shutdown(ends[1], SHUT_WR);
    rpc_stream *stream = NULL;
    spk_error error = {0};
    bool is_open = fuzz_succeeded(shake_hands(&stream, &error), &error);
    if (is_open) {
        /* This end's greeting is new each time, so no input can prove a key or make a record. */
        FUZZ_REQUIRE(flags & IS_BELIEVED);
        FUZZ_REQUIRE(stream->cipher || !(flags & ENCRYPTS));
        char byte = 0;
        bool has_read = rpc_stream_read(stream, &byte, 1, RPC_FOREVER, &error) == SPK_OK;
        FUZZ_REQUIRE(!has_read || !stream->cipher);
        stream->close(stream);
        close(own_end);
    }
    close(ends[1]);
    return is_open;
}
