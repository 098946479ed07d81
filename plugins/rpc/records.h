/* An encrypted stream over any other. It travels as records: a length of 32 bits, that many bytes
 * of ciphertext, and a tag. No byte of a record is given out before its tag has been checked, so
 * a peer counts as silent while only forged bytes come. */
#ifndef SPK_RPC_RECORDS_H
#define SPK_RPC_RECORDS_H

#include "rpc/cipher.h"
#include "rpc/transport.h"

#define RPC_RECORD_BYTES (32U << 10) /* at most, with the length and the tag */

typedef struct rpc_link_secrets {
    uint8_t sending[RPC_SECRET_BYTES];
    uint8_t receiving[RPC_SECRET_BYTES];
} rpc_link_secrets;

/* Puts an encrypted stream in the place of `*stream`, which it then owns. A failure leaves that. */
spk_status rpc_records_open(uint32_t cipher, const rpc_link_secrets *secrets, rpc_stream **stream,
                            spk_error *error);
/* Closes the stream beneath, and goes on over this one, which has the same socket. */
void rpc_records_move(rpc_stream *stream, rpc_stream *carrier);

#endif
