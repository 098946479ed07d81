/* The cipher reads the sender's own bytes and writes to the receiver's own place, so it is the only
 * pass that encryption adds. Nothing is allocated after the opening. */
#include "rpc/records.h"

#include "rpc/system.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

enum {
    LENGTH_BYTES = sizeof(uint32_t),
    OVERHEAD = LENGTH_BYTES + RPC_TAG_BYTES,
    MOST_PLAIN_BYTES = RPC_RECORD_BYTES - OVERHEAD,
    BATCH_BYTES = 4 * RPC_RECORD_BYTES, /* for each system call; it stays in the L2 cache */
};

static const char forged[] = "sent bytes that fail authentication: they were changed on the way";

typedef struct batch {
    size_t start;
    size_t end;
    uint8_t bytes[BATCH_BYTES];
} batch;

typedef struct records {
    rpc_stream stream; /* first */
    rpc_stream *carrier;
    rpc_cipher sending;
    rpc_cipher receiving;
    bool has_failed;
    size_t unreported; /* the sender's bytes that `outgoing` stands for */
    /* What is left of a record that was decrypted in `incoming`, as it was too long to take. */
    const uint8_t *surplus;
    size_t surplus_length;
    batch outgoing;
    batch incoming;
} records;

static void fail(records *self, const char *reason) {
    self->has_failed = true;
    self->stream.fault = reason;
}

static void note_carrier(records *self) {
    if (!self->has_failed) {
        self->stream.fault = self->carrier->fault;
    }
}

static void encrypt_batch(records *self, const struct iovec *parts, size_t skipped, size_t total) {
    batch *out = &self->outgoing;
    out->start = out->end = 0;
    for (size_t done = skipped; done < total && out->end < BATCH_BYTES;) {
        uint32_t length = (uint32_t)rpc_least(total - done, MOST_PLAIN_BYTES);
        uint8_t *record = out->bytes + out->end;
        memcpy(record, &length, LENGTH_BYTES);
        if (!rpc_cipher_encrypt(&self->sending, parts, done, length, record + LENGTH_BYTES)) {
            fail(self, "was dropped, as OpenSSL failed to encrypt");
            return;
        }
        out->end += OVERHEAD + length;
        self->unreported += length;
        done += length;
    }
}

/* Gives whether all of the batch has gone. */
static bool flush(records *self) {
    batch *out = &self->outgoing;
    struct iovec rest = {out->bytes + out->start, out->end - out->start};
    out->start += self->carrier->send(self->carrier, &rest, 1);
    note_carrier(self);
    return out->start == out->end;
}

/* Bytes count as sent once their batch has gone whole. Until then the sender offers them again. */
static size_t send_parts(rpc_stream *stream, const struct iovec *parts, size_t count) {
    records *self = (records *)stream;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += parts[i].iov_len;
    }
    size_t sent = 0;
    while (sent < total) {
        if (self->unreported == 0) {
            encrypt_batch(self, parts, sent, total);
        }
        if (self->has_failed || !flush(self)) {
            break;
        }
        sent += self->unreported;
        self->unreported = 0;
    }
    return sent;
}

/* The length of the next record's text, or 0 until all of the record has come. */
static uint32_t next_length(records *self) {
    const batch *in = &self->incoming;
    uint32_t length = 0;
    if (self->has_failed || in->end - in->start < LENGTH_BYTES) {
        return 0;
    }
    memcpy(&length, in->bytes + in->start, LENGTH_BYTES);
    if (length == 0 || length > MOST_PLAIN_BYTES) {
        fail(self, forged);
        return 0;
    }
    return in->end - in->start >= OVERHEAD + length ? length : 0;
}

static void fill(records *self) {
    batch *in = &self->incoming;
    if (in->start == in->end || in->start + RPC_RECORD_BYTES > BATCH_BYTES) {
        in->end -= in->start;
        memmove(in->bytes, in->bytes + in->start, in->end);
        in->start = 0;
    }
    in->end += self->carrier->receive(self->carrier, in->bytes + in->end, BATCH_BYTES - in->end);
    note_carrier(self);
}

static uint8_t *next_text(records *self) {
    return self->incoming.bytes + self->incoming.start + LENGTH_BYTES;
}

static bool decrypt_next(records *self, uint32_t length, uint8_t *plain) {
    if (!rpc_cipher_decrypt(&self->receiving, next_text(self), length, plain)) {
        fail(self, forged);
        return false;
    }
    self->incoming.start += OVERHEAD + length;
    return true;
}

static size_t take_surplus(records *self, void *data, size_t capacity) {
    size_t taken = rpc_least(self->surplus_length, capacity);
    memcpy(data, self->surplus, taken);
    self->surplus += taken;
    self->surplus_length -= taken;
    return taken;
}

static size_t receive_bytes(rpc_stream *stream, void *data, size_t capacity) {
    records *self = (records *)stream;
    if (self->surplus_length > 0) {
        return take_surplus(self, data, capacity);
    }
    if (next_length(self) == 0) {
        fill(self);
    }
    uint32_t length = next_length(self);
    if (length > capacity) {
        uint8_t *text = next_text(self);
        self->surplus = text;
        self->surplus_length = decrypt_next(self, length, text) ? length : 0;
        return take_surplus(self, data, capacity);
    }
    size_t got = 0;
    while (length > 0 && length <= capacity - got &&
           decrypt_next(self, length, (uint8_t *)data + got)) {
        got += length;
        length = next_length(self);
    }
    return got;
}

static void await(rpc_stream *stream, bool to_receive, bool to_send, int milliseconds) {
    records *self = (records *)stream;
    bool is_ready = to_receive && (self->surplus_length > 0 || next_length(self) > 0);
    self->carrier->wait(self->carrier, to_receive, to_send, is_ready ? 0 : milliseconds);
    note_carrier(self);
}

static void close_records(rpc_stream *stream) {
    records *self = (records *)stream;
    if (self->carrier) {
        self->carrier->close(self->carrier);
    }
    rpc_cipher_close(&self->sending);
    rpc_cipher_close(&self->receiving);
    free(self);
}

spk_status rpc_records_open(uint32_t cipher, const rpc_link_secrets *secrets, rpc_stream **stream,
                            spk_error *error) {
    records *self = calloc(1, sizeof *self);
    if (!self) {
        return spk_fail_memory(error, "a connection");
    }
    if (rpc_cipher_open(&self->sending, cipher, true, secrets->sending, error) != SPK_OK ||
        rpc_cipher_open(&self->receiving, cipher, false, secrets->receiving, error) != SPK_OK) {
        close_records(&self->stream);
        return error->status;
    }
    self->carrier = *stream;
    self->stream = (rpc_stream){.send = send_parts,
                                .receive = receive_bytes,
                                .wait = await,
                                .close = close_records,
                                .socket = self->carrier->socket,
                                .cipher = rpc_cipher_name(cipher)};
    *stream = &self->stream;
    return SPK_OK;
}

void rpc_records_move(rpc_stream *stream, rpc_stream *carrier) {
    records *self = (records *)stream;
    self->carrier->close(self->carrier);
    self->carrier = carrier;
}
