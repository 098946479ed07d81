/* The encrypted stream, over a carrier in memory that moves as few bytes as it likes. */
#include "rpc/records.h"
#include "rpc/system.h"
#include "tests/support/test.h"

#include <stdlib.h>

const rpc_transport rpc_own_transport = {.number = RPC_OVER_TCP};

enum {
    TEXT_BYTES = 600000
};

static spk_error error;
static uint64_t state;
static size_t most_moved;
static uint8_t wire[2 * TEXT_BYTES];
static size_t written;
static size_t taken;
static uint8_t text[TEXT_BYTES];
static uint8_t found[TEXT_BYTES];

static size_t draw(size_t most) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(state >> 33) % (most + 1);
}

static size_t put(rpc_stream *stream, const struct iovec *parts, size_t count) {
    (void)stream, (void)count;
    size_t length = rpc_least(parts->iov_len, draw(most_moved));
    memcpy(wire + written, parts->iov_base, length);
    written += length;
    return length;
}

static size_t get(rpc_stream *stream, void *data, size_t capacity) {
    (void)stream;
    size_t length = rpc_least(rpc_least(capacity, written - taken), draw(most_moved));
    memcpy(data, wire + taken, length);
    taken += length;
    return length;
}

static void forget(rpc_stream *stream) {
    (void)stream;
}

static rpc_stream *open_end(uint32_t cipher, bool sends) {
    static rpc_stream carrier = {.send = put, .receive = get, .close = forget};
    rpc_link_secrets secrets = {{sends}, {!sends}};
    rpc_stream *stream = &carrier;
    ASSERT_OK(rpc_records_open(cipher, &secrets, &stream, &error));
    return stream;
}

/* As a channel does it: a frame in three parts, and then what is left of it in one. */
static void send_text(uint32_t cipher, size_t total, size_t longest_frame) {
    for (size_t i = 0; i < total; i++) {
        text[i] = (uint8_t)draw(255);
    }
    rpc_stream *sender = open_end(cipher, true);
    written = 0;
    for (size_t done = 0; done < total;) {
        size_t end = rpc_least(total, done + 1 + draw(longest_frame));
        size_t first = draw(rpc_least(end - done, 9));
        size_t second = draw(end - done - first);
        struct iovec parts[] = {{text + done, first},
                                {text + done + first, second},
                                {text + done + first + second, end - done - first - second}};
        for (done += sender->send(sender, parts, RPC_COUNT(parts)); done < end;) {
            done += sender->send(sender, &(struct iovec){text + done, end - done}, 1);
        }
    }
    sender->close(sender);
}

/* Gives the count of bytes that came out, which must be the text's first. */
static size_t receive_text(rpc_stream *receiver, size_t most_taken) {
    size_t got = 0;
    taken = 0;
    for (size_t moved = 1; moved > 0 || (taken < written && !receiver->fault); got += moved) {
        size_t capacity = rpc_least(1 + draw(most_taken), TEXT_BYTES - got);
        moved = receiver->receive(receiver, found + got, capacity);
    }
    ck_assert_mem_eq(found, text, got);
    receiver->close(receiver);
    return got;
}

START_TEST(the_bytes_arrive_however_they_are_cut) {
    static const size_t sizes[] = {300, 40000, TEXT_BYTES};
    uint32_t cipher = _i % 2 ? RPC_AES_128_GCM : RPC_CHACHA20_POLY1305;
    state = (uint64_t)_i;
    most_moved = sizes[_i % 3];
    send_text(cipher, TEXT_BYTES, sizes[_i / 3 % 3]);
    ck_assert_uint_eq(receive_text(open_end(cipher, false), sizes[_i / 9]), TEXT_BYTES);
}
END_TEST

START_TEST(nothing_comes_out_from_a_changed_bit_on) {
    most_moved = 100;
    send_text((uint32_t)_i, 120, 60);
    for (size_t bit = 0; bit < 8 * written; bit++) {
        wire[bit / 8] ^= (uint8_t)(1U << bit % 8);
        size_t got = receive_text(open_end((uint32_t)_i, false), 100);
        ck_assert(got < 120 && got <= bit / 8);
        wire[bit / 8] ^= (uint8_t)(1U << bit % 8);
    }
    ck_assert_uint_eq(receive_text(open_end((uint32_t)_i, false), 100), 120);
}
END_TEST

START_TEST(an_end_does_not_take_its_own_records) {
    most_moved = 100;
    send_text(RPC_AES_128_GCM, 120, 60);
    ck_assert_uint_eq(receive_text(open_end(RPC_AES_128_GCM, true), 100), 0);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_bytes_arrive_however_they_are_cut, 0, 27);
    tcase_add_loop_test(tests, nothing_comes_out_from_a_changed_bit_on, RPC_AES_128_GCM,
                        RPC_CIPHER_LIMIT);
    tcase_add_test(tests, an_end_does_not_take_its_own_records);
}
