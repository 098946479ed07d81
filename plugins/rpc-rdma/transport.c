/* Sets up an RDMA link over the TCP connection. The worker lists its addresses; the caller picks
 * the rails and sends its cards; the worker sends its own; then every rail is proved. Either end
 * that fails sends its reason in place of its turn. */
#include "rpc-rdma/ring.h"
#include "rpc/socket.h"
#include "rpc/system.h"
#include "rpc/wire.h"
#include "support/fail.h"

#include <stdio.h>
#include <string.h>

typedef struct turn {
    int32_t status;
    char reason[508];
    rdma_addresses addresses;        /* all of the worker's; later, one for each rail */
    uint32_t chosen[RPC_MOST_RAILS]; /* places in the worker's list */
    uint32_t reserved;
    rdma_rail_card cards[RPC_MOST_RAILS]; /* the sender's */
} turn;

typedef struct setup {
    rpc_stream *line;
    rdma_link *link;
    uint64_t deadline;
    rdma_addresses own;
    turn heard;
    turn said;
} setup;

static spk_status check(spk_error *error) {
    rdma_addresses list;
    return rdma_list_addresses(NULL, &list, error);
}

static spk_status name_peer(spk_status status, spk_error *error) {
    if (status != SPK_OK) {
        spk_error_prefix(error, "while RDMA was set up, the other end ");
        spk_error_append(error, ".");
    }
    return status;
}

/* Sends the turn, or `status` with its reason, and passes that status on. */
static spk_status say(setup *self, spk_status status, spk_error *error) {
    self->said.status = status;
    snprintf(self->said.reason, sizeof self->said.reason, "%.500s", status ? error->message : "");
    for (uint32_t rail = 0; rail < self->link->rail_count; rail++) {
        self->said.cards[rail] = self->link->rails[rail].card;
    }
    spk_error unsent;
    spk_status sent = rpc_stream_write(self->line, &self->said, sizeof self->said, self->deadline,
                                       status ? &unsent : error);
    return status ? status : name_peer(sent, error);
}

static spk_status hear(setup *self, spk_error *error) {
    turn *heard = &self->heard;
    SPK_TRY(
        name_peer(rpc_stream_read(self->line, heard, sizeof *heard, self->deadline, error), error));
    if (heard->status != SPK_OK) {
        rpc_mend_text(heard->reason, sizeof heard->reason);
        return spk_fail(error, SPK_ERROR_IO, "at the other end, %s", heard->reason);
    }
    if (heard->addresses.count == 0 || heard->addresses.count > RDMA_MOST_ADDRESSES) {
        return spk_fail(error, SPK_ERROR_FORMAT, "the other end lists %u RDMA addresses.",
                        heard->addresses.count);
    }
    for (uint32_t i = 0; i < heard->addresses.count; i++) {
        rpc_mend_text(heard->addresses.items[i].device, sizeof heard->addresses.items[i].device);
    }
    return SPK_OK;
}

static spk_status list_own(setup *self, spk_error *error) {
    rpc_endpoint here = rpc_socket_endpoint(self->link->stream.socket, false);
    return rdma_list_addresses(here.address, &self->own, error);
}

static spk_status add_rail(rdma_link *link, const rdma_address *own, const rdma_address *other,
                           spk_error *error) {
    rdma_rail *rail = &link->rails[link->rail_count++];
    rail->own = *own;
    rail->other = *other;
    return rdma_rail_open(rail, link->rings, error);
}

static spk_status connect_rails(setup *self, spk_error *error) {
    for (uint32_t rail = 0; rail < self->link->rail_count; rail++) {
        SPK_TRY(rdma_rail_connect(&self->link->rails[rail], &self->heard.cards[rail], error));
    }
    return SPK_OK;
}

static spk_status choose_rails(setup *self, uint32_t most, spk_error *error) {
    SPK_TRY(list_own(self, error));
    const rdma_addresses *others = &self->heard.addresses;
    rdma_pair pairs[RPC_MOST_RAILS];
    uint32_t count = rdma_pair_addresses(&self->own, others, most, pairs);
    if (count == 0) {
        return spk_fail(error, SPK_ERROR_IO,
                        "no two RDMA ports share a subnet, as %s and %s do not. Name the worker "
                        "by the address of its RDMA port.",
                        rdma_label_address(self->own.items).text,
                        rdma_label_address(others->items).text);
    }
    self->said.addresses.count = count;
    for (uint32_t rail = 0; rail < count; rail++) {
        const rdma_address *own = &self->own.items[pairs[rail].own];
        self->said.addresses.items[rail] = *own;
        self->said.chosen[rail] = pairs[rail].other;
        SPK_TRY(add_rail(self->link, own, &others->items[pairs[rail].other], error));
    }
    return SPK_OK;
}

static spk_status accept_rails(setup *self, spk_error *error) {
    const turn *heard = &self->heard;
    for (uint32_t rail = 0; rail < heard->addresses.count; rail++) {
        if (rail == RPC_MOST_RAILS || heard->chosen[rail] >= self->own.count) {
            return spk_fail(error, SPK_ERROR_FORMAT, "a rail was asked for that there is not.");
        }
        SPK_TRY(add_rail(self->link, &self->own.items[heard->chosen[rail]],
                         &heard->addresses.items[rail], error));
    }
    return connect_rails(self, error);
}

static spk_status lead(setup *self, uint32_t rails, spk_error *error) {
    SPK_TRY(hear(self, error));
    SPK_TRY(say(self, choose_rails(self, rails, error), error));
    SPK_TRY(hear(self, error));
    SPK_TRY(connect_rails(self, error));
    return rdma_link_prove(self->link, true, self->deadline, error);
}

static spk_status follow(setup *self, spk_error *error) {
    spk_status status = list_own(self, error);
    self->said.addresses = self->own;
    SPK_TRY(say(self, status, error));
    SPK_TRY(hear(self, error));
    SPK_TRY(say(self, accept_rails(self, error), error));
    return rdma_link_prove(self->link, false, self->deadline, error);
}

static spk_status upgrade(rpc_stream *line, bool has_dialled, uint32_t rails, uint64_t deadline,
                          const spk_services *services, rpc_stream **stream, spk_error *error) {
    setup self = {.line = line, .deadline = deadline};
    SPK_TRY(rdma_link_create(line->socket, &self.link, error));
    rdma_link *link = self.link;
    spk_status status = has_dialled ? lead(&self, rails, error) : follow(&self, error);
    if (status != SPK_OK) {
        link->stream.close(&link->stream);
        return status;
    }
    for (uint32_t rail = 0; rail < link->rail_count; rail++) {
        rpc_log(services, SPK_LOG_DEBUG, "RDMA rail %u of %u joins %s and %s.", rail + 1,
                link->rail_count, rdma_label_address(&link->rails[rail].own).text,
                rdma_label_address(&link->rails[rail].other).text);
    }
    *stream = &link->stream;
    return SPK_OK;
}

const rpc_transport rpc_own_transport = {RPC_OVER_RDMA, check, upgrade};
