/* The verbs. */
#include "rpc-rdma/rail.h"

#include "rpc/system.h"
#include "support/fail.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

enum {
    POLL_BATCH = 32,
    ACK_TIMEOUT = 18, /* 4.096 us * 2^18 is a second, so the retries outlast a short outage */
    RETRIES = 7,      /* the most; for a receiver that is not ready it means without end */
    NOT_READY_DELAY = 12,
    HOP_LIMIT = 64,
    AMPLE_LOCKED_BYTES = 1 << 30,
};

static const char *remedy_for(int number) {
    struct rlimit limit;
    if (number != ENOMEM && number != EPERM) {
        return "Check it with ibv_devinfo, or use rpc-tcp.";
    }
    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < AMPLE_LOCKED_BYTES
               ? "Raise the limit on locked memory (ulimit -l): a rail locks 5 MiB. plugin-probe "
                 "looks for other causes."
               : "The limit on locked memory is not the cause. Free some memory; or if CmaFree "
                 "exceeds CmaTotal in /proc/meminfo, boot with kho=off.";
}

static spk_status refuse(const rdma_rail *rail, const char *what, int number, spk_error *error) {
    return spk_fail(error, SPK_ERROR_IO, "RDMA port %s cannot %s: %s. %s",
                    rdma_label_address(&rail->own).text, what, strerror(number),
                    remedy_for(number));
}

static struct ibv_context *open_named(const char *name) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = NULL;
    int failure = ENODEV;
    for (struct ibv_device **each = devices; each && *each && !context; each++) {
        if (strcmp(ibv_get_device_name(*each), name) == 0 && !(context = ibv_open_device(*each))) {
            failure = errno;
        }
    }
    if (devices) {
        ibv_free_device_list(devices);
    }
    errno = failure;
    return context;
}

/* A write's immediate word uses up a receive, which needs no memory. */
static int post_receive(const rdma_rail *rail) {
    struct ibv_recv_wr request = {0};
    struct ibv_recv_wr *refused = NULL;
    return ibv_post_recv(rail->queue, &request, &refused);
}

static spk_status make_queue(rdma_rail *rail, spk_error *error) {
    struct ibv_qp_init_attr shape = {
        .send_cq = rail->completions,
        .recv_cq = rail->completions,
        .cap = {.max_send_wr = RDMA_QUEUE_DEPTH,
                .max_recv_wr = RDMA_QUEUE_DEPTH,
                .max_send_sge = 1,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    if (!(rail->queue = ibv_create_qp(rail->domain, &shape))) {
        return refuse(rail, "make a queue pair", errno, error);
    }
    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                  .port_num = (uint8_t)rail->own.port,
                                  .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    int failure =
        ibv_modify_qp(rail->queue, &initial,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    for (uint32_t i = 0; i < RDMA_QUEUE_DEPTH && !failure; i++) {
        failure = post_receive(rail);
    }
    return failure ? refuse(rail, "start a queue pair", failure, error) : SPK_OK;
}

spk_status rdma_rail_open(rdma_rail *rail, uint8_t *rings, spk_error *error) {
    if (!(rail->context = open_named(rail->own.device)) ||
        !(rail->domain = ibv_alloc_pd(rail->context)) ||
        !(rail->events = ibv_create_comp_channel(rail->context)) ||
        fcntl(rail->events->fd, F_SETFL, O_NONBLOCK) != 0 ||
        !(rail->completions =
              ibv_create_cq(rail->context, 2 * RDMA_QUEUE_DEPTH, NULL, rail->events, 0))) {
        return refuse(rail, "be opened", errno, error);
    }
    uint8_t *incoming = rings + RDMA_RING_BYTES;
    if (!(rail->outgoing = ibv_reg_mr(rail->domain, rings, RDMA_RING_BYTES, 0)) ||
        !(rail->incoming = ibv_reg_mr(rail->domain, incoming, RDMA_RING_BYTES,
                                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE))) {
        return refuse(rail, "register memory", errno, error);
    }
    SPK_TRY(make_queue(rail, error));
    rail->card = (rdma_rail_card){.ring = (uintptr_t)incoming,
                                  .key = rail->incoming->rkey,
                                  .queue = rail->queue->qp_num,
                                  .packet = (uint32_t)spk_clock() & 0xFFFFFF};
    return SPK_OK;
}

spk_status rdma_rail_connect(rdma_rail *rail, const rdma_rail_card *other, spk_error *error) {
    rail->other_card = *other;
    struct ibv_qp_attr route = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu)rpc_least(rail->own.mtu, rail->other.mtu),
        .dest_qp_num = other->queue,
        .rq_psn = other->packet,
        .min_rnr_timer = NOT_READY_DELAY,
        .ah_attr = {.grh = {.sgid_index = (uint8_t)rail->own.gid_index, .hop_limit = HOP_LIMIT},
                    .dlid = (uint16_t)rail->other.lid,
                    .is_global = rail->own.lid == 0,
                    .port_num = (uint8_t)rail->own.port},
    };
    memcpy(route.ah_attr.grh.dgid.raw, rail->other.gid, sizeof rail->other.gid);
    int failure =
        ibv_modify_qp(rail->queue, &route,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS,
                                  .sq_psn = rail->card.packet,
                                  .timeout = ACK_TIMEOUT,
                                  .retry_cnt = RETRIES,
                                  .rnr_retry = RETRIES};
    if (!failure) {
        failure = ibv_modify_qp(rail->queue, &sending,
                                IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    }
    if (failure) {
        return spk_fail(
            error, SPK_ERROR_IO,
            "RDMA port %s has no way to %s: %s. Check that they ping each other, or set "
            "rails = 1.",
            rdma_label_address(&rail->own).text, rdma_label_address(&rail->other).text,
            strerror(failure));
    }
    return SPK_OK;
}

void rdma_rail_close(rdma_rail *rail) {
    if (rail->queue) {
        ibv_destroy_qp(rail->queue);
    }
    if (rail->incoming) {
        ibv_dereg_mr(rail->incoming);
    }
    if (rail->outgoing) {
        ibv_dereg_mr(rail->outgoing);
    }
    if (rail->completions) {
        ibv_destroy_cq(rail->completions);
    }
    if (rail->events) {
        ibv_destroy_comp_channel(rail->events);
    }
    if (rail->domain) {
        ibv_dealloc_pd(rail->domain);
    }
    if (rail->context) {
        ibv_close_device(rail->context);
    }
    *rail = (rdma_rail){0};
}

bool rdma_rail_write(rdma_rail *rail, uint32_t offset, uint32_t length, uint32_t word) {
    struct ibv_sge range = {(uintptr_t)rail->outgoing->addr + offset, length, rail->outgoing->lkey};
    struct ibv_send_wr request = {
        .sg_list = &range,
        .num_sge = length > 0,
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .imm_data = htonl(word),
        .wr.rdma = {rail->other_card.ring + offset, rail->other_card.key},
    };
    struct ibv_send_wr *refused = NULL;
    rail->writes++;
    return ibv_post_send(rail->queue, &request, &refused) == 0;
}

size_t rdma_rail_poll(rdma_rail *rail, uint32_t words[RDMA_QUEUE_DEPTH], const char **fault) {
    size_t landed = 0;
    for (int count = POLL_BATCH; count == POLL_BATCH && landed + POLL_BATCH <= RDMA_QUEUE_DEPTH;) {
        struct ibv_wc done[POLL_BATCH];
        count = ibv_poll_cq(rail->completions, POLL_BATCH, done);
        if (count < 0) {
            *fault = "was lost, as the RDMA device failed";
        }
        for (int i = 0; i < count && !*fault; i++) {
            if (done[i].status != IBV_WC_SUCCESS) {
                *fault = done[i].status == IBV_WC_RETRY_EXC_ERR
                             ? "no longer acknowledges RDMA writes"
                             : "was lost, as an RDMA write failed";
            } else if (!(done[i].opcode & IBV_WC_RECV)) {
                rail->writes--;
            } else if (post_receive(rail) == 0) {
                words[landed++] = ntohl(done[i].imm_data);
            } else {
                *fault = "was lost, as the RDMA device took no receive";
            }
        }
    }
    return landed;
}
